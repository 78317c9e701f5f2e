# @package _global_
# From reward alone: no demonstration, and no expert to value a call.
defaults:
  - override /env: sprint
  - override /algo: policy_iteration
  - override /reply: words

level: sprint_easy
wrappers:
  system: {text: Manage the team.}
algo: {q_temperature: 0.03}
# On later days most calls nearly tie, and the target goes to the tool with the most calls.
rollout: {groups: 3, continuations: 1, max_turns: 4}
train: {steps: 350, save_every: 25}
eval: {episodes: 48, every: 100}
