# @package _global_
defaults: [openenv, _self_]

env:
  _target_: rlenvs.remote.Http
  routes:
    reset: /reset
    step: /step
    query: null # reset, step or both: those that take their fields in the URL, and not as JSON
  connection:
    sessions: 1
