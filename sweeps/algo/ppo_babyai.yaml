# PPO as tuned for `+sweep=benchmark`, on validation seeds. At its defaults it stays near 0.4.
defaults: [ppo, _self_]

advantage: {gamma: 0.9} # a truncated episode is bootstrapped, so at 0.99 dithering is nearly free
epochs: 1
learning_rate: ${lora_or_full:3e-4,1e-6}
