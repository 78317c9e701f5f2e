# @package _global_
# REINFORCE on single replies from every round, judged within their group.
# Uses decoding=free and reward=shaped; regime=default undoes both.
defaults:
  - override /env: boardroom
  - override /algo: reinforce
  - override /rollout: branch
  - override /model: qwen3_0_6b
  - override /regime: free_shaped

model: {lora_rank: 32, lora_alpha: 64}
algo:
  advantage: {baseline: group_standardised}
  standardise_batch: false
  loss: {average_over: sequences}
  learning_rate: 5e-6
rollout: {groups: 4, group_size: 4, reached_by: scripted}
level: medium
max_reply_tokens: 80
train: {steps: 200, top_p: 0.95}
eval: {episodes: 50, temperature: 0.0, every: 25, validation_episodes: 10}
