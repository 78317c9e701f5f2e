# @package _global_
# SFT on 20 demonstrations, then a short PPO with no critic.
# Uses decoding=free and reward=shaped; regime=default undoes both.
defaults:
  - override /env: code_review
  - override /algo: ppo
  - override /warmup: sft
  - override /rollout: episode
  - override /curriculum: mixture
  - override /model: phi3_mini
  - override /regime: free_shaped

model: {lora_rank: 16, lora_alpha: 32}
demos: {policy: oracle, episodes: 20}
warmup: {epochs: 2, learning_rate: 2e-5}
algo:
  advantage: {gamma: 0.99}
  critic: null
  loss: {clip_low: 0.2, clip_high: 0.2, entropy_weight: 0.01, entropy_over: all}
  epochs: 1
  learning_rate: 3e-5
  schedule: constant
rollout: {groups: 4, group_size: 1}
curriculum:
  levels: [easy, medium, hard, harder, hardest]
train: {steps: 8}
eval: {episodes: 12, temperature: 0.0, every: null}
