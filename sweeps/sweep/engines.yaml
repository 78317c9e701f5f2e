# @package _global_
# The same run on each engine: find a name in three statements. There is no KL, as is TRL's default.
env:
  task: needle_haystack
  kwargs: {min_num_statements: 3, max_num_statements: 3}
max_reply_tokens: 8
warmup: {steps: 5} # untrained, the model answers in sentences, and is never rewarded
algo:
  learning_rate: 2e-4
  schedule: constant # so that the time to a score does not depend on train.steps
  loss: {kl_weight: 0.0}
rollout: {groups: 8, group_size: 4}
train: {steps: 60}
eval: {episodes: 200, every: 5, validation_episodes: 64}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: reasoning_gym
      warmup: sft
      exploration: none
      engine: native,trl
      seed: 0,1,2
