# @package _global_
# From reward alone: a move is worth the mean return of random rollouts after it.
defaults:
  - override /env: babyai
  - override /algo: policy_iteration
  - override /rollout: branch

level: GoToLocal
algo: {q_temperature: 0.01} # random play seldom reaches a far goal, so values there are small
rollout: {groups: 16, continuations: 24, continued_by: random, max_turns: 6}
train: {steps: 500, save_every: 100}
eval: {episodes: 200, every: 100, validation_episodes: 48}
