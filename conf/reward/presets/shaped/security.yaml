# All but `invalid` are paid as the episode ends, so the clip bounds their sum.
weights:
  score: 0.0
  delay: 0.0
  quarantined: 1.2
  rotated: 1.0
  notified: 0.8
  concluded: 0.5
  abandoned: -0.8
  speed: 0.5
  variety: 0.5
  investigated: 0.2
  repeats: -0.1
  invalid: -0.15
  false_positives: -0.3
  breach: -1.0
  idle: -1.0
  format: 0.3
clip: [-1.0, 5.0]
