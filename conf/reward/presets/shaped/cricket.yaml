# An episode: 0.55 result and 0.45 for the rest, plus 0.1 plan commitment and 0.05 validity.
weights:
  win_chance: 0.0
  delay: 0.0
  invalid: 0.0
  result: 0.55
  runs: 0.1
  wickets: 0.05
  regret: -0.1
averaged:
  coherence: 0.08
  adaptation: 0.04
  opponent_awareness: 0.03
  plan_freshness: 0.03
  brevity: 0.02
  plan_commitment: 0.1
  validity: 0.05
