# The cpu settings, on a CUDA GPU if there is one.
defaults: [cpu, _self_]

device: auto
