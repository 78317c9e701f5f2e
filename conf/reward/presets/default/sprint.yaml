weights:
  score: 0.0
  gain: 1.0 # the same thing, paid on the day that earns it
  invalid: -1.0 # no legal call can cost more, so garbage never outranks a bad one
