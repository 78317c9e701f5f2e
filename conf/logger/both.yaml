defaults: [tensorboard, wandb]
