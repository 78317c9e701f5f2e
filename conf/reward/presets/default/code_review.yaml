defaults:
  - _self_
  - optional /reward/presets/default_for_rollout@_here_: code_review_${rollout}

weights:
  step: -0.005 # so that a call that adds nothing is worse than none
