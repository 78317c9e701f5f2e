# @package _global_
# Imitation: the solver labels the states that the model reaches.
defaults:
  - override /env: sokoban
  - override /algo: dagger

algo: {expert: oracle, states: 8, replay: 8}
train: {steps: 600, save_every: 100}
eval: {episodes: 256, every: 100, validation_episodes: 64}
