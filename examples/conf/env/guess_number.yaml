_target_: guess_number.GuessNumber
highest: 9
