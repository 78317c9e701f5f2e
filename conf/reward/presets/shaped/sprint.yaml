# A day: clip((r + 3) / 5, 0, 1), blended 0.6 to 0.4 with the instruction score.
weights:
  gain: 0.0
  on_time: 1.0
  skill_match: 1.0
  skip: -0.05
  missed: -1.0
  sprint_delivered: 0.5
  burnout: -0.3
  # Together these charge 0.1 for an illegal call and 0.2 for an unknown tool.
  invalid: -0.06
  validity: 0.2
shift: 2.8 # 3, less the 0.2 that validity pays for a legal call
scale: 0.2
clip: [0.0, 1.0]
blend:
  instruction: 0.4
