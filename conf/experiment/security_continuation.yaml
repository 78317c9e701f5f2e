# @package _global_
# Goes on from an adapter with DAPO's loss, on whole plans for 30 incidents. To make an adapter:
#   python launch.py env=security rollout=plan algo=sft model=qwen2_5_3b
# Uses decoding=free and reward=shaped; regime=default undoes both.
defaults:
  - override /env: security
  - override /algo: dapo
  - override /rollout: plan
  - override /curriculum: mixture
  - override /model: qwen2_5_3b
  - override /regime: free_shaped

train: {steps: 45, scenarios: 30, temperature: 1.0, needs_adapter: true}
algo: {group_filter: null, learning_rate: 5e-7}
rollout: {groups: 2, group_size: 4}
curriculum:
  levels: [easy, medium, hard]
  weights: [40, 35, 25]
max_reply_tokens: 512
eval: {episodes: 5, temperature: 0.7, regression: true, every: null}
