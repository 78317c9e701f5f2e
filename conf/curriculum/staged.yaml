# A stage may set name, share, algo, learning_rate, reward, and level or levels with weights:
#   curriculum.stages='[{algo: sft}, {share: 3, level: defend, reward: shaped}]'
stages: null # null is one for each of the environment's first two levels
