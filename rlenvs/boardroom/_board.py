"""The members: what they want, how they lean, and how the votes are counted."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

from pydantic import TypeAdapter

from rlenvs.boardroom._company import Effects

CEO_WEIGHT = 2.5
WEIGHTS = {"investor": 1.3, "CTO": 1.2, "CFO": 1.0, "independent": 0.8}


class Agenda(NamedTuple):
    tastes: Effects
    statements: tuple[str, ...]
    concerns: dict[str, str]  # by kind of event

    def appeal(self, effects: Effects) -> float:
        return sum(taste * effects.get(name, 0.0) for name, taste in self.tastes.items())


AGENDAS = TypeAdapter(dict[str, Agenda]).validate_python(
    tomllib.loads((files(__package__) / "agendas.toml").read_text(encoding="utf-8"))
)
AGENDA_BEHIND = {said: name for name, each in AGENDAS.items() for said in each.statements}


class Position(NamedTuple):
    """All that a member shows of their mind."""

    role: str
    vote: str
    confidence: float
    statement: str

    @property
    def weight(self) -> float:
        return WEIGHTS[self.role] * self.confidence


def take_position(role: str, appeals: Mapping[str, float], statement: str) -> Position:
    """A member backs the most appealing course, the more firmly the further it leads."""
    first, second, *_ = sorted(appeals, key=appeals.__getitem__, reverse=True)
    lead = appeals[first] - appeals[second]
    return Position(role, first, min(10, 6 + int(lead / 1.5)) / 10, statement)


def favourite(positions: Sequence[Position]) -> str:
    """The course with most weight behind it. A tie goes to the senior member."""
    return max(
        (each.vote for each in positions),
        key=lambda vote: sum(each.weight for each in positions if each.vote == vote),
    )


class Tally(NamedTuple):
    ayes: float
    noes: float
    dissent: float  # the share of the members' weight that stayed against
    enacted: str

    @property
    def carried(self) -> bool:
        return self.ayes > self.noes


def count_votes(
    decision: str, trust: float, positions: Sequence[Position], sway: Mapping[str, float]
) -> Tally:
    """`sway` is the share of each opponent's weight that comes over, by role."""
    against = [each for each in positions if each.vote != decision]
    members = sum(each.weight for each in positions)
    noes = sum(each.weight * (1 - sway.get(each.role, 0.0)) for each in against)
    ayes = CEO_WEIGHT * trust / 100 + members - noes
    return Tally(ayes, noes, noes / members, decision if ayes > noes else favourite(against))
