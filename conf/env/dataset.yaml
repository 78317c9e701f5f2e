# @package _global_
env:
  _target_: rlenvs.dataset.Dataset
  data: null # a file (JSON Lines, JSON, CSV, TSV, Parquet), a folder, or a Hugging Face id
  subset: null # of a folder or a Hugging Face dataset
  split: train # likewise
  test: null # another file or split to test on; null holds out test_share
  prompt: prompt # the column's name
  answer: answer # likewise; null if there is none
  reward: null # your function, as module.name; null is an exact match
  instructions: "" # the system message
  validation_share: 0.1
  test_share: 0.2

rollout:
  groups: 8

demos:
  policy: oracle # which gives the answers
