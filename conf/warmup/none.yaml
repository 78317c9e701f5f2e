# @package _global_
warmup: null
