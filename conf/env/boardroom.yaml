# @package _global_
defaults:
  - override /rollout: branch

env:
  _target_: rlenvs.boardroom.Boardroom

wrappers:
  parse:
    _target_: rlenvs.wrappers.ParseLines

rollout: # few replies, since each is free text that no other shares
  groups: 4
  group_size: 4
