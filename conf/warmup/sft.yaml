# With neither `steps` nor `epochs`, it takes 40 steps.
defaults: [/algo/sft@_here_]
