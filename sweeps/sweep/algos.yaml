# @package _global_
# Every algorithm on one environment, under the rollout that any environment allows.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      algo: grpo,sft,dapo,ppo,reinforce
      rollout: episode
      seed: 0,1,2
