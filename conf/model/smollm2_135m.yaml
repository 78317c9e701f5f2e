_target_: algos.models.Model
name: HuggingFaceTB/SmolLM2-135M-Instruct # a hub id or a folder
adapter: null # likewise
lora_rank: 16
lora_alpha: 32
lora_dropout: 0.05 # in SFT only
full_finetune: false
thinking: false
attention: sdpa # or eager
trust_remote_code: false
