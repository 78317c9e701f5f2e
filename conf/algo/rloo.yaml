_target_: algos.trainers.PolicyGradient
advantage:
  _target_: algos.advantages.LeaveOneOut
loss:
  _target_: algos.losses.Reinforce
  average_over: 32
  kl_weight: 0.0
  entropy_weight: 0.02 # small, since the advantage is in units of reward
  entropy_over: listed
  neglect_weight: 0.0
learning_rate: 3e-4
schedule: linear
warmup_share: 0.03
