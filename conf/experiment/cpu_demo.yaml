# @package _global_
# `make demo`: GRPO alone on two-over chases, within ten minutes of two CPU cores.
defaults:
  - override /env: cricket
  - override /algo: grpo

level: chase
exploration: {uniform_kl_weight: 0.3} # at 0.1 it can spend half of the run on one shot
algo:
  learning_rate: 5e-4
  loss: {kl_weight: 0.0} # the untrained model is no anchor, and its pass is a quarter of a step
rollout: {groups: 4} # more steps, each of fewer states
train: {steps: 200}
eval: {every: 50}
