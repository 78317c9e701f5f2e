_target_: algos.hardware.Hardware
name: cpu
device: cpu
memory_gb: 0
dtype: float32
quantisation: none # nf4, or auto for NF4 if the model is large
activation_checkpointing: false
checkpointing: ${.activation_checkpointing} # an alias
optimiser: adamw # or adamw_8bit
fsdp: false # divide the frozen weights among the ranks; needs LoRA and sampler=vllm
memory_fraction: null # of the free memory, to which these two budgets are lowered
micro_batch_tokens: 1024
cache_tokens: 16384
