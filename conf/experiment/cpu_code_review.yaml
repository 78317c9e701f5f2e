# @package _global_
# RL alone on choosing among patches, sized for a CPU.
defaults:
  - override /env: code_review
  - override /algo: grpo

level: patches
algo:
  learning_rate: 5e-4
  loss: {kl_weight: 0.0, entropy_weight: 0.0, neglect_weight: 0.15}
# Scripted play makes up for a wasted step, so only this charge tells it from a useful one.
reward: {weights: {step: -0.05}}
# By the last step, most episodes are won or lost whatever the reply.
rollout: {groups: 3, group_size: 16, continuations: 1, max_turns: 5}
train: {steps: 160}
eval: {episodes: 96, every: 40}
