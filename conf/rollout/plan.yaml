# @package _global_
# One reply is a list of calls, and is the whole episode.
rollout:
  _target_: algos.rollouts.Episodes
  groups: 2
  group_size: 4

wrappers:
  parse:
    _target_: rlenvs.wrappers.ParsePlan
    calls: null # the most that are played; null is the environment's turn limit

max_reply_tokens: 512
