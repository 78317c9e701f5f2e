_target_: algos.curricula.OneLevel
level: ${level}
