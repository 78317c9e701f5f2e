"""Three sets of seeds that cannot overlap: each has its own remainder on division by three."""

from typing import Literal

Split = Literal["train", "validation", "test"]


def episode_seed(split: Split, number: int) -> int:
    return 3 * number + ("train", "validation", "test").index(split)
