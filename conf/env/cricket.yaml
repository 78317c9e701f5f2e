# @package _global_
defaults:
  - override /rollout: branch

env:
  _target_: rlenvs.cricket.Cricket
  team: herons # herons, jackals, otters or vipers
  rival: jackals
  tools: core # or all
  opponent: heuristic # or cricsheet
  cricsheet: null # a Cricsheet JSON download, to play by its league's odds and with its teams
