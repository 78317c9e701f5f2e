# @package _global_
# From reward alone: a move is worth the share of random rollouts that win after it.
defaults:
  - override /env: sokoban
  - override /algo: policy_iteration
  - override /rollout: branch

rollout:
  groups: 16
  continuations: 16 # null would be the solver's estimate
  continued_by: random
  max_turns: 6
train: {steps: 600, save_every: 100}
eval: {episodes: 256, every: 100, validation_episodes: 64}
