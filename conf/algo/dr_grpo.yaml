defaults: [grpo, _self_]

advantage: {divide_by_std: false}
# The advantage is in units of reward, so the entropy bonus must be smaller to match.
loss: {average_over: 32, kl_weight: 0.0, entropy_weight: 0.02}
