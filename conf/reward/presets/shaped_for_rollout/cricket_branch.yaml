# A branch: 0.45 outcome, 0.40 behaviour and 0.15 validity.
weights:
  result: 0.45
  runs: 0.0
  wickets: 0.0
  regret: 0.0
averaged:
  coherence: 0.16
  adaptation: 0.08
  opponent_awareness: 0.06
  plan_commitment: 0.06
  plan_freshness: 0.04
  brevity: 0.0
  validity: 0.15
