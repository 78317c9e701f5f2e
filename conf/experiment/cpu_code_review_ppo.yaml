# @package _global_
# PPO on whole reviews, going on from the adapter that cpu_code_review made: give it as model.adapter.
defaults:
  - override /env: code_review
  - override /algo: ppo

level: patches
wrappers:
  system: {text: Review.}
algo:
  learning_rate: 1e-4
  epochs: 1
  advantage: {gamma: 0.9} # a refusal costs only a step, and greedy decoding asks again for ever
rollout: {groups: 4, group_size: 4}
train: {steps: 30, save_every: 10, needs_adapter: true}
eval: {episodes: 64, every: null}
