"""What is known of a league: the result of a fit, as it is cached and shipped."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import TypeAdapter

from rlenvs.cricket._rosters import Team
from rlenvs.cricket._terms import (
    PHASES,
    RUNS,
    T20_OVERS,
    Ball,
    Ints,
    Phase,
    Situation,
    phase_of,
    wickets_allowed,
)

SHIPPED = Path(__file__).with_name("tables.json")

STAGES = tuple(f"{phase} {half}" for phase in PHASES for half in ("early", "late"))
WICKET_BANDS = ("0-1 down", "2-3 down", "4-5 down", "6-7 down", "8-9 down")
PRESSURES = ("first innings", "cruising", "ahead", "level", "behind", "far behind", "desperate")
_PRESSURE_STEPS = (0.6, 0.85, 1.05, 1.3, 1.7)  # the asking rate, over the league's run rate
CELL_SHAPE = (len(STAGES), len(WICKET_BANDS), len(PRESSURES))
CELL_NAMES = tuple(map(", ".join, product(STAGES, WICKET_BANDS, PRESSURES)))


@dataclass(frozen=True, eq=False)
class Cell:
    """A phase and match situation."""

    name: str
    deliveries: int  # how many real ones there were
    outcomes: tuple[float, ...]  # their smoothed shares, by `Ball`
    intent: int  # how hard real sides bat here: a row of `_opponent.SHOT_ODDS`
    # These bring the modelled odds, at that intent, to those shares.
    scale: tuple[float, ...]  # for each outcome off the bat
    leg_bye: float  # the share of balls not scored from
    rebowl: float  # the chance that a stock ball at the stumps is bowled again
    no_ball: float  # the share of those


@dataclass(frozen=True)
class Figures:
    """Of full-length matches, real or simulated. None is a figure with nothing to go on."""

    matches: int
    first_innings_mean: float
    first_innings_sd: float | None
    chase_win_rate: float | None  # ties left out
    run_rates: dict[Phase, float | None]
    run_rate_by_over: tuple[float | None, ...]
    # By first-innings total, in bands.
    totals: dict[int, int]
    chases_won: dict[int, int]
    chases_lost: dict[int, int]


@dataclass(frozen=True, eq=False)
class League:
    format: Literal[1]
    source: str
    left_out: dict[str, int]  # matches, by reason
    real: Figures
    runs_a_ball: float
    bats_first: float  # how often the winner of the toss chooses to
    pitch_spread: float  # how far scoring differs between pitches, beyond what is modelled
    cells: tuple[Cell, ...]
    teams: tuple[Team, ...] = ()

    def cell(self, situation: Situation) -> Cell:
        """A short game counts as a T20 in miniature, by its share of wickets lost."""
        _, balls_left, wickets_left, runs_needed, overs = situation
        stage, allowed = _stage_of((6 * overs - balls_left) // 6, overs), wickets_allowed(overs)
        band = (allowed - wickets_left) * len(WICKET_BANDS) // allowed
        pressure = 0
        if runs_needed is not None:
            pressure = 1 + bisect_left(_PRESSURE_STEPS, runs_needed / balls_left / self.runs_a_ball)
        return self.cells[(stage * CELL_SHAPE[1] + band) * CELL_SHAPE[2] + pressure]

    @cached_property
    def digest(self) -> str:
        return sha256(FILE.dump_json(self)).hexdigest()

    def par(self, phase: Phase) -> tuple[float, float]:
        """Runs and wickets for each legal ball."""
        return _par(self, phase)


@cache
def _stage_of(over: int, overs: int) -> int:
    """A place in STAGES. The middle over of a phase counts as late."""
    phase = phase_of(over, overs)
    alike = [each for each in range(overs) if phase_of(each, overs) == phase]
    return 2 * PHASES.index(phase) + (over >= alike[len(alike) // 2])


_T20_STAGES = np.array([_stage_of(over, T20_OVERS) for over in range(T20_OVERS)])


def cell_indices(left: Ints, lost: Ints, needed: Ints, runs_a_ball: float) -> Ints:
    """`League.cell` for many balls of 20-over matches. A first innings needs 0."""
    pressure = 1 + np.searchsorted(_PRESSURE_STEPS, needed / left / runs_a_ball)
    stage = _T20_STAGES[(6 * T20_OVERS - left) // 6]
    return np.asarray(np.ravel_multi_index((stage, lost // 2, pressure * (needed > 0)), CELL_SHAPE))


@cache
def _par(league: League, phase: Phase) -> tuple[float, float]:
    cells = [cell for cell in league.cells if cell.name.startswith(phase)]
    counts = np.dot([cell.deliveries + 1e-9 for cell in cells], [cell.outcomes for cell in cells])
    legal = counts[: Ball.WIDE].sum()
    return float(counts @ RUNS / legal), float(counts[Ball.WICKET] / legal)


FILE = TypeAdapter(League)


@cache
def shipped() -> League:
    return FILE.validate_json(SHIPPED.read_bytes())
