weights:
  delay: -0.002 # so that a call that changes nothing is worse than none
