defaults: [/algo/sft@_here_, _self_]

steps: 40
