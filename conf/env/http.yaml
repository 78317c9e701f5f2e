# @package _global_
defaults: [openenv, _self_]

env:
  _target_: rlenvs.remote.Http
  routes:
    reset: /reset
    step: /step
  connection:
    sessions: 1
