# @package _global_
# Imitation of decisions and pitches, sized for a CPU.
defaults:
  - override /env: boardroom
  - override /algo: sft

level: short
wrappers:
  system: {text: Lead the company.}
model: {lora_dropout: 0.0}
algo: {batch_size: 3, learning_rate: 7e-4}
train: {steps: 240, save_every: 40}
eval: {episodes: 96, every: 120}
