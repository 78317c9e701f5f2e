_target_: algos.curricula.Interleave
levels: null # the pattern, which may repeat a level; null is the environment's first three
