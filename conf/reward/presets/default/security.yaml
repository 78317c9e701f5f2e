defaults:
  - _self_
  - optional /reward/presets/default_for_rollout@_here_: security_${rollout}

weights:
  delay: -0.002 # so that a call that changes nothing is worse than none
