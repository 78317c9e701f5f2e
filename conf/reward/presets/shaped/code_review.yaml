# Pays for the look of a thorough review, as well as for its outcome.
weights:
  score: 0.5
  repair: 0.1
  accepted: 0.1
  confidence: 0.2
  variety: 0.1
  keywords: 0.1
averaged:
  validity: 0.05
