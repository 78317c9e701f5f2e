# @package _global_
# REINFORCE on branches, going on from the adapter that cpu_boardroom made: give it as model.adapter.
defaults:
  - override /env: boardroom
  - override /algo: reinforce

level: short
wrappers:
  system: {text: Lead the company.}
reward: {weights: {pitch: 0.2}} # the score shows a better pitch only faintly, unless it turns a vote
algo: {learning_rate: 1e-4}
rollout: {groups: 4, group_size: 8, continuations: 1}
train: {steps: 120, save_every: 40, needs_adapter: true}
eval: {episodes: 256, every: 120}
