_target_: algos.rollouts.Branches
groups: 8
group_size: 16
reached_by: model # or a reference policy
continuations: 0 # scripted play-outs; 0 uses the environment's value estimate
