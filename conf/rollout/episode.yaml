_target_: algos.rollouts.Episodes
groups: 2
group_size: 4
max_turns: null # cut training episodes off here
