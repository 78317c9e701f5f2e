"""What comes before the board, and what each course of action would do."""

import tomllib
from importlib.resources import files
from typing import NamedTuple

from pydantic import TypeAdapter

from rlenvs.boardroom._company import Company, Effects, Need


class Course(NamedTuple):
    text: str
    effects: Effects
    needs: Need | None = None
    payoff: Effects = {}  # noqa: RUF012
    sells: bool = False


class Kind(NamedTuple):
    headlines: tuple[str, ...]
    courses: dict[str, Course]


KINDS = TypeAdapter(dict[str, Kind]).validate_python(
    tomllib.loads((files(__package__) / "events.toml").read_text(encoding="utf-8"))
)


class Offer(NamedTuple):
    """A course as it stands this time."""

    course: Course
    stakes: float
    terms: float  # how much better than usual the bet is; the members know, and the CEO does not

    def on_paper(self) -> Effects:
        """What members vote on. They know the terms, and overlook whether the company is fit."""
        return self._effects(self.terms)

    def in_practice(self, company: Company) -> Effects:
        needs = self.course.needs
        return self._effects(self.terms + (company.strength(needs) if needs else 0.0))

    def _effects(self, success: float) -> Effects:
        effects, payoff = self.course.effects, self.course.payoff
        return {
            name: self.stakes * (effects.get(name, 0.0) + success * payoff.get(name, 0.0))
            for name in {**effects, **payoff}
        }
