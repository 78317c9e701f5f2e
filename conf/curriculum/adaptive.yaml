_target_: algos.curricula.Adaptive
levels: null # easy to hard; null is the environment's first three
success_score: 0.5
up_above: 0.6
down_below: 0.2
window: 10
