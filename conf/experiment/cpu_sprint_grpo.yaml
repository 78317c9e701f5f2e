# @package _global_
# GRPO on branches, going on from the adapter that cpu_sprint made: give it as model.adapter.
defaults:
  - override /env: sprint
  - override /algo: grpo

level: sprint_easy
wrappers:
  system: {text: Manage the team.}
# From the score alone, a model that has not learned to match skills does not learn it here.
reward: {weights: {skill_match: 0.2}}
exploration: {uniform_kl_weight: 0.03}
algo:
  learning_rate: 3e-4
  loss: {kl_weight: 0.0}
# Trained on only five days, it forgets to wait in the later ones.
rollout: {groups: 4, continuations: 1, max_turns: 7}
train: {steps: 300, save_every: 50, needs_adapter: true}
eval: {episodes: 192, every: 300, validation_episodes: 64}
