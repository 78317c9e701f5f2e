# @package _global_
# Every environment with every algorithm, under the rollout that any environment allows.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: cricket,sprint,code_review,security,boardroom
      algo: grpo,sft,dapo,ppo,reinforce
      rollout: episode
      seed: 0,1,2
