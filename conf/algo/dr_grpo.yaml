defaults: [grpo, _self_]

advantage: {divide_by_std: false}
# The advantage is in units of reward, beside which GRPO's weight on neglect is far too large.
loss: {average_over: 32, kl_weight: 0.0, entropy_weight: 0.02, neglect_weight: 0.0}
