# @package _global_
# Imitation of whole responses, sized for a CPU.
defaults:
  - override /env: security
  - override /rollout: plan
  - override /algo: sft

level: easy
wrappers:
  system: {text: Contain the supply-chain incident.}
model: {lora_dropout: 0.0}
algo: {batch_size: 2, learning_rate: 5e-4}
train: {steps: 220, save_every: 50}
eval: {episodes: 64, every: 110}
