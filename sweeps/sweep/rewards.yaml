# @package _global_
# The shaped reward whole, and then less each of its components.
defaults:
  - override /reward: shaped

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      reward.without: ${reward_components:${reward}}
      seed: 0,1,2
