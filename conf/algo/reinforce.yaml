_target_: algos.trainers.PolicyGradient
advantage:
  _target_: algos.advantages.Discounted
  gamma: 0.99
  baseline: group_mean # none, group_standardised or leave_one_out
standardise_batch: true # with baseline=none, this is ReBN
loss:
  _target_: algos.losses.Reinforce
  average_over: tokens
  kl_weight: 0.0
  entropy_weight: 0.0
  entropy_over: listed
  neglect_weight: 0.1
learning_rate: 3e-4
schedule: linear
warmup_share: 0.03
