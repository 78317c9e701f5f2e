# Replaced, when the job starts, by the tier nearest to the machine that runs it.
defaults: [cpu, _self_]

name: auto
