# @package _global_
# The same GRPO run on each engine, in a form that TRL can train: free decoding, one turn a sequence.
level: GoToObj
decoding: free
max_reply_tokens: 4
wrappers:
  system: {text: Move.} # TRL would compute longer instructions again for every reply

# A warm-up on random moves teaches only the format. As the KL's reference, it keeps every move in play.
warmup: {steps: 20}
demos: {policy: random}
algo:
  learning_rate: 3e-4
  lr_warmup_ratio: 0.25 # or the first steps can leave a single move
  loss: {kl_weight: 0.5}
rollout: {groups: 16, group_size: 4, reached_by: random, max_turns: 5, continuations: 1}
train: {steps: 80}
eval: {episodes: 100, every: 5, validation_episodes: 48}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: babyai
      warmup: sft
      rollout: branch
      exploration: none
      engine: native,trl
      seed: 0,1,2
