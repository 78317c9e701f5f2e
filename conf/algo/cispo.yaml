# CISPO: MiniMax 2025, https://arxiv.org/abs/2506.13585
_target_: algos.trainers.PolicyGradient
advantage:
  _target_: algos.advantages.GroupRelative
  divide_by_std: true
loss:
  _target_: algos.losses.Cispo
  clip_high: 4.0 # importance weights are capped at 1 plus this
  average_over: tokens
  kl_weight: 0.0
  entropy_weight: 0.0
  entropy_over: listed
  uniform_kl_weight: ${exploration.uniform_kl_weight} # not in the paper
  neglect_weight: ${.uniform_kl_weight} # an alias
epochs: 1
mini_batches: 2 # with one update a batch, no weight would ever be capped
learning_rate: ${lora_or_full:3e-4,1e-6}
schedule: linear
lr_warmup_ratio: 0.03
warmup_share: ${.lr_warmup_ratio} # an alias
