_target_: algos.rollouts.Branches
groups: 8
group_size: 16
reached_by: model # or a reference policy
continuations: null # scripted play-outs; null is the environment's value estimate, or else 2
