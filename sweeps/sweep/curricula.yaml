# @package _global_
# Every curriculum, judged on the same three levels.
eval: {levels: 3}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      curriculum: none,mixture,interleave,staged,adaptive
      seed: 0,1,2
