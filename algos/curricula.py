"""A curriculum decides the level of each training episode."""

from collections.abc import Sequence
from random import Random
from typing import Protocol, runtime_checkable

from pydantic.dataclasses import dataclass

from rlenvs._errors import CHECKED

__all__ = ["Curriculum", "OneLevel"]


@runtime_checkable
class Curriculum(Protocol):
    @property
    def levels(self) -> Sequence[str]:
        """All that it may choose."""

    def __call__(self, step: int, rng: Random) -> str: ...


@dataclass(frozen=True, config=CHECKED)
class OneLevel:
    level: str

    @property
    def levels(self) -> Sequence[str]:
        return [self.level]

    def __call__(self, step: int, rng: Random) -> str:
        return self.level
