# @package _global_
# Leaves decoding and the reward at their defaults, in a preset too.
