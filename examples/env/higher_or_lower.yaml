_target_: examples.higher_or_lower.HigherOrLower
rounds: 4
