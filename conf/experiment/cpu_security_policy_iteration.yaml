# @package _global_
# No call is demonstrated, but `scripted` both reaches the states and values each call.
defaults:
  - override /env: security
  - override /algo: policy_iteration
  - override /reply: words

level: easy
env: {repeats: false}
wrappers:
  system: {text: Contain the supply-chain incident.}
# At a higher cost a lucky guess outranks a scan, and the model learns to guess.
reward: {weights: {delay: -0.01}}
algo: {q_temperature: 0.03}
# The model's own episodes are soon past saving, and seldom reach a state in which to conclude.
rollout: {groups: 4, continuations: 1, reached_by: scripted}
train: {steps: 400, save_every: 50}
eval: {episodes: 64, every: 200, validation_episodes: 24}
