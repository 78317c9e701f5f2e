# @package algo
defaults: [2_overlong, _self_]

loss: {clip_high: 0.28}
