# @package _global_
defaults:
  - override /rollout: branch

env:
  _target_: rlenvs.security.Security
  repeats: true # false makes a call that could do nothing new illegal
