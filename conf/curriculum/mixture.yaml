_target_: algos.curricula.Mixture
levels: null # null is the environment's first three
weights: null # one for each level; null is even
