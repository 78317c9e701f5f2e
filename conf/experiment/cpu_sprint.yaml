# @package _global_
# Imitation of a simple rule, sized for a CPU.
defaults:
  - override /env: sprint
  - override /algo: sft

level: sprint_easy
wrappers:
  system: {text: Manage the team.}
model: {lora_dropout: 0.0}
# After its first days the rule only waits.
demos: {policy: by_deadline, max_turns: 5}
algo: {batch_size: 3, learning_rate: 7e-4}
train: {steps: 200, save_every: 50}
eval: {episodes: 48, every: 100}
