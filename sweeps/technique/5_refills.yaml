# @package algo
defaults: [4_token_loss, _self_]

group_filter: {_target_: algos.filters.DropUniformGroups, max_refills: 3}
