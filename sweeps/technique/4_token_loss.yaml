# @package algo
defaults: [3_clip_higher, _self_]

loss: {average_over: tokens}
