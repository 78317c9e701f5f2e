weights:
  step: -0.005 # so that a call that adds nothing is worse than none
