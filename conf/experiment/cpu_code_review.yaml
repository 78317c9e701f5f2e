# @package _global_
# RL alone on choosing among patches, sized for a CPU.
defaults:
  - override /env: code_review
  - override /algo: grpo

level: patches
wrappers:
  system: {text: Review.}
algo:
  learning_rate: 4e-4
  loss: {kl_weight: 0.0}
# Scripted play makes up for a wasted step, so only this charge tells it from a useful one.
reward: {weights: {step: -0.05}}
# A new model's own play seldom reaches passing tests, where it must learn to stop.
rollout: {groups: 3, group_size: 12, continuations: 1, reached_by: scripted}
train: {steps: 110}
eval: {episodes: 96, every: 55}
