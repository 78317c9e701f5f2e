# @package _global_
# Imitation of trying patches until the tests pass, sized for a CPU.
defaults:
  - override /env: code_review
  - override /algo: sft

level: patches
wrappers:
  system: {text: Review.}
model: {lora_dropout: 0.0}
algo: {batch_size: 3, learning_rate: 7e-4}
train: {steps: 130, save_every: 50}
eval: {episodes: 64, every: null}
