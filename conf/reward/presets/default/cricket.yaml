weights:
  score: 0.0
  win_chance: 1.0 # the same thing, paid as each decision earns it
  delay: -0.002 # breaks the tie between the best delivery and a call that changes nothing
