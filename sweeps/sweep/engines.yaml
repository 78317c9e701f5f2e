# @package _global_
# The same GRPO run on each engine: one-digit sums and differences, with no KL, as is TRL's default.
env:
  task: chain_sum
  kwargs: {min_terms: 2, max_terms: 2, min_digits: 1, max_digits: 1}
max_reply_tokens: 5
algo:
  schedule: constant # so that the time to a score does not depend on train.steps
  loss: {kl_weight: 0.0}
rollout: {groups: 8, group_size: 8}
train: {steps: 60}
eval: {episodes: 200, every: 5, validation_episodes: 64}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: reasoning_gym
      exploration: none
      engine: native,trl
      seed: 0,1,2
