# @package _global_
# RL alone on two-over chases, in 20 minutes of two CPU cores.
defaults:
  - override /env: cricket
  - override /algo: grpo

level: chase
algo:
  learning_rate: 5e-4
  loss: {kl_weight: 0.0}
rollout: {groups: 6, group_size: 16}
train: {steps: 300}
eval: {episodes: 96, every: 50}
