"""What a stage of training is given, whichever algorithm runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import cos, pi
from random import Random
from typing import Literal

from algos._game import Arena
from algos.curricula import Curriculum, Progress
from algos.episodes import Episode
from rlenvs import Task
from rlenvs._chance import derive_seed, episode_seed

Schedule = Literal["constant", "linear", "cosine"]

MAX_GRAD_NORM = 1.0


@dataclass(frozen=True)
class Course:
    arena: Arena
    curriculum: Curriculum
    seed: int
    scenarios: int | None = None  # a fixed pool, taken in rotation; None never repeats one

    def tasks(self, progress: Progress, step: int) -> Iterator[Task]:
        for index in count():
            key = (progress.started % self.scenarios,) if self.scenarios else (step, index)
            number = derive_seed("task", self.seed, *key)
            level = self.curriculum(progress, Random(number))
            progress.started += 1
            yield Task(level, episode_seed("train", number))


def record(progress: Progress, episodes: Sequence[Episode]) -> None:
    """Only an episode that ended has a score of the player's own making."""
    progress.results += [
        (each.task.level, each.score) for each in episodes if each.ending and each.score is not None
    ]


def scheduled(rate: float, schedule: Schedule, warmup_share: float, step: int, steps: int) -> float:
    warmup = round(warmup_share * steps)
    if step <= warmup:
        return rate * step / warmup
    done = (step - 1 - warmup) / (steps - warmup)
    return (
        rate * {"constant": 1.0, "linear": 1 - done, "cosine": (1 + cos(pi * done)) / 2}[schedule]
    )


class Patience:
    """A step that is not finite is skipped, but a run of them is an error."""

    def __init__(self) -> None:
        self.in_a_row = 0

    def note(self, *, skipped: bool) -> None:
        self.in_a_row = self.in_a_row + 1 if skipped else 0
        if self.in_a_row == 3:
            raise FloatingPointError(
                "The loss or its gradient was not finite for 3 steps in a row."
            )
