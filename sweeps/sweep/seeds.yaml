# @package _global_
# The same run from three training seeds.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
