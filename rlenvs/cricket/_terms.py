"""The vocabulary of the game. Tables elsewhere are indexed in the order given here."""

from enum import IntEnum
from functools import cache
from itertools import product
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

Phase = Literal["powerplay", "middle", "death"]
Pitch = Literal["flat", "green", "dusty", "slow"]
Field = Literal["aggressive", "balanced", "defensive"]
Shot = Literal["leave", "defensive", "single", "rotate", "boundary", "six"]
Zone = Literal[
    "cover", "point", "straight", "midwicket", "square_leg", "fine_leg", "long_on", "long_off"
]
Trajectory = Literal["ground", "lofted", "aerial"]
Risk = Literal["low", "balanced", "high"]
BowlerType = Literal["pace", "spin"]
Line = Literal["stumps", "outside_off", "wide"]
Length = Literal["good", "full", "short", "yorker"]
Variation = Literal["stock", "yorker", "bouncer", "slower_ball"]
BattingStyle = Literal["anchor", "stroker", "hitter", "tailender"]
Role = Literal["batter", "keeper", "allrounder", "bowler"]

PHASES: tuple[Phase, ...] = get_args(Phase)
PITCHES: tuple[Pitch, ...] = get_args(Pitch)
FIELDS: tuple[Field, ...] = get_args(Field)
SHOTS: tuple[Shot, ...] = get_args(Shot)


class Delivery(NamedTuple):
    line: Line
    length: Length
    variation: Variation = "stock"


class Stroke(NamedTuple):
    """A shot with its optional details."""

    shot: Shot
    zone: Zone | None = None
    trajectory: Trajectory | None = None
    risk: Risk = "balanced"


PLAIN_STROKES = tuple(Stroke(shot) for shot in SHOTS)
ALL_STROKES = tuple(
    Stroke(*parts)
    for parts in product(
        SHOTS, (None, *get_args(Zone)), (None, *get_args(Trajectory)), get_args(Risk)
    )
)
DELIVERIES = tuple(
    Delivery(*parts) for parts in product(get_args(Line), get_args(Length), get_args(Variation))
)
Plan = tuple[Field, Delivery]  # what the bowling side settles before a ball
PLANS: tuple[Plan, ...] = tuple(product(FIELDS, DELIVERIES))
PLAN_INDEX = {plan: index for index, plan in enumerate(PLANS)}


class Ball(IntEnum):
    """What a delivery can come to. The first seven are off the bat; the last two are bowled again.

    One uniform number picks from this order, so two shots that meet the same luck fare alike.
    """

    WICKET = 0
    DOT = 1
    ONE = 2
    TWO = 3
    THREE = 4
    FOUR = 5
    SIX = 6
    LEG_BYE = 7
    WIDE = 8
    NO_BALL = 9


RUNS = (0, 0, 1, 2, 3, 4, 6, 1, 1, 1)
T20_OVERS = 20


@cache
def phase_of(over: int, overs: int) -> Phase:
    """The first 30% and last 25% of the overs, as in a T20; the last over is always the death."""
    if over >= overs - max(1, (overs + 1) // 4):
        return "death"
    return "powerplay" if over < (3 * overs + 4) // 10 else "middle"


@cache
def wickets_allowed(overs: int) -> int:
    """With ten wickets to spend in two overs, slogging every ball would simply be best."""
    return min(10, overs // 2 + 1)


class Situation(NamedTuple):
    """The scoreboard before a ball."""

    phase: Phase
    balls_left: int
    wickets_left: int
    runs_needed: int | None  # None in the first innings
    overs: int
