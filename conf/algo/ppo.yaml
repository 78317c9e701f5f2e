defaults:
  - _self_
  - override /rollout@_global_.rollout: episode

_target_: algos.trainers.PolicyGradient
advantage:
  _target_: algos.advantages.Gae
  gamma: 0.99
  lam: 0.95
standardise_batch: true
critic: # null for none
  _target_: algos.critics.Critic
  loss_weight: 0.5
  learning_rate: 3e-3
loss:
  _target_: algos.losses.ClippedSurrogate
  clip_low: 0.2
  clip_high: 0.2
  average_over: tokens
  kl_weight: 0.0
  entropy_weight: 0.0
  entropy_over: listed
  neglect_weight: 0.1
epochs: 2
mini_batches: 2
learning_rate: 1e-4
schedule: linear
warmup_share: 0.03
