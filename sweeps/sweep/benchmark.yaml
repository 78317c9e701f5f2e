# @package _global_
# Every algorithm on a public task: BabyAI's GoToObj in 12 steps, by episode reward.
level: GoToObj
exploration: {uniform_kl_weight: 0.01} # an episode needs many right moves in a row
train: {steps: 90}
eval: {episodes: 100, every: 10, validation_episodes: 24} # often, since the curves are what differs

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: babyai
      algo: grpo,sft,dapo,ppo,reinforce,gigpo,gspo,cispo
      rollout: episode
      seed: 0,1,2
