_target_: algos.hardware.Hardware
device: cpu
micro_batch_tokens: 1024
cache_tokens: 16384
