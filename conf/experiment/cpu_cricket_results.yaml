# @package _global_
# The demo with no solver in the reward: a shot is worth the share of matches won after it.
defaults: [cpu_demo, _self_]

reward:
  weights: {win_chance: 0.0, result: 1.0}
rollout: {continuations: 32, continued_by: constant}
