"""A curriculum decides the level of each training episode."""

from random import Random
from typing import Protocol, runtime_checkable

from pydantic.dataclasses import dataclass

from rlenvs._errors import CHECKED

__all__ = ["Curriculum", "OneLevel"]


@runtime_checkable
class Curriculum(Protocol):
    def __call__(self, step: int, rng: Random) -> str: ...


@dataclass(frozen=True, config=CHECKED)
class OneLevel:
    level: str

    def __call__(self, step: int, rng: Random) -> str:
        return self.level
