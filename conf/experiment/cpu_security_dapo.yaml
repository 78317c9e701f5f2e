# @package _global_
# DAPO on whole plans, going on from the adapter that cpu_security made: give it as model.adapter.
defaults:
  - override /env: security
  - override /rollout: plan
  - override /algo: dapo

level: easy
wrappers:
  system: {text: Contain the supply-chain incident.}
max_reply_tokens: 160
algo: {learning_rate: 1e-4}
rollout: {groups: 2, group_size: 8}
train: {steps: 100, save_every: 25, needs_adapter: true}
eval: {episodes: 128, every: 50}
