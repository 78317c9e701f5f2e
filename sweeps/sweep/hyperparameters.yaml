# @package _global_
# Learning rate, group size and KL. This is tuning, so it never sees the test seeds.
eval: {split: validation}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algo.learning_rate: 3e-4,1e-4,1e-3
      rollout.group_size: 16,4
      algo.loss.kl_weight: 0.01,0.0
      seed: 0,1,2
