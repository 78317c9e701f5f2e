"""Training from Python: `python train.py`. The same call again resumes."""

from guess_number import GuessNumber
from ranked import Ranked

import scrimmage

summary = scrimmage.train(
    lambda: GuessNumber(highest=9),
    "outputs/guess_number",
    model="smollm2_135m",
    steps=30,
    settings={"seed": 1, "algo.advantage": Ranked()},
)
print(summary["paired"]["trained_vs_untrained"])
