# @package _global_
defaults: [dataset, _self_]

env:
  data: sums.jsonl
  reward: scoring.last_number
  instructions: End your reply with the answer, in digits.

max_reply_tokens: 16
