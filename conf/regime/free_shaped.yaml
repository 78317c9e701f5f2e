# @package _global_
# The model must learn the format too, and is paid for style as well as for the outcome.
defaults:
  - override /reward: shaped

decoding: free
