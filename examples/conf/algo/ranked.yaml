defaults: [rloo, _self_]

advantage: {_target_: ranked.Ranked}
