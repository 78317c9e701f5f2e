# @package algo
loss: {kl_weight: 0.0}
