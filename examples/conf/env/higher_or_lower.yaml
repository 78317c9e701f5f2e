_target_: higher_or_lower.HigherOrLower
rounds: 4
