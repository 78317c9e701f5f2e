# Pays only for replies that are legal and short, to teach the format before the task.
_target_: rlenvs.rewards.RewardComposer
weights: {}
averaged: {validity: 0.8, brevity: 0.2}
