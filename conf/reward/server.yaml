# For env=openenv and env=http, under any name: what the server pays, and not the score.
defaults: [default, _self_]

weights:
  score: 0.0
  reward: 1.0 # the server's, paid on the step that earns it
  invalid: 0.0 # a Scrimmage server has charged for it already
  refused: -1.0 # keep it below the server's worst step, or garbage outranks a bad move
