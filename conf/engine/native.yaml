# @package _global_
engine: null
