# @package _global_
# Every algorithm on a public task: BabyAI's GoToObj in 12 steps, by episode reward.
level: GoToObj
exploration: {uniform_kl_weight: 0.01} # an episode needs many right moves in a row
train:
  # Each fits in ten minutes of a core. DAPO samples again, and a step of SFT is only four turns.
  steps: ${lookup:${hydra:runtime.choices.algo},{sft:1200,dapo:70,ppo_babyai:130},100}
eval:
  episodes: 100
  every: ${lookup:${hydra:runtime.choices.algo},{sft:40},10} # often, since the curves are what differs
  validation_episodes: 24

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: babyai
      algo: grpo,sft,dapo,ppo_babyai,reinforce,gigpo,gspo,cispo
      rollout: episode
      seed: 0,1,2
