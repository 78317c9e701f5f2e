# @package algo
# GRPO as it is.
