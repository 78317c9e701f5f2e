weights:
  score: 0.0
  profit: 1.0 # with `ending`, the same thing, paid as each decision earns it
  ending: 1.0
  invalid: -1.0 # no decision can cost more, so garbage never outranks a bad one
