# @package algo
defaults: [1_no_kl, _self_]

overlong: {_target_: algos.filters.Overlong, cache_share: 0.2, weight: 1.0, mask_cut_off: false}
