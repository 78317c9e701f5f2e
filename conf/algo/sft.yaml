# Learns from `demos`.
_target_: algos.trainers.Supervised
batch_size: 4
steps: null # null is train.steps
epochs: null # passes over the demonstrations, in place of `steps`
learning_rate: 3e-4
schedule: linear
warmup_share: 0.03
