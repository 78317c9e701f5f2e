# @package _global_
defaults:
  - override /rollout: branch

env:
  _target_: rlenvs.sprint.Sprint
  surprises: 1.0 # multiplies the level's chances of absences, blockers and bugs
