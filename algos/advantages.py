"""An estimator gives each episode of a group an advantage: one number, or one for each turn."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from pydantic.dataclasses import dataclass

from algos.episodes import Group
from rlenvs._errors import CHECKED

__all__ = ["Estimator", "GroupRelative"]

Estimator = Callable[[Group], Sequence[float | Sequence[float]]]


@dataclass(frozen=True, config=CHECKED)
class GroupRelative:
    """Judge each episode against its group's mean, in units of the group's spread (GRPO)."""

    divide_by_std: bool = True

    def __call__(self, group: Group) -> list[float]:
        returns = group.returns
        if group.uniform:  # exactly zero: the mean of equal floats need not equal them
            return [0.0] * len(returns)
        mean, spread = fmean(returns), stdev(returns) + 1e-4 if self.divide_by_std else 1.0
        return [(own - mean) / spread for own in returns]
