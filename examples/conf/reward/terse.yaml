defaults: [default, _self_]

functions: {words: scoring.words}
weights: {words: -0.01}
