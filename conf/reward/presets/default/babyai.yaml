weights:
  score: 0.0
  reward: 1.0 # Minigrid's own, which falls with each step, so that turning to and fro costs something
