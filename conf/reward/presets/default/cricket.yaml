weights:
  score: 0.0
  win_chance: 1.0 # the same thing, paid as each decision earns it
  invalid: -1.0 # no delivery can cost more, so garbage never outranks a bad shot
  delay: -0.002 # so that a call that changes nothing is worse than none
