"""Many 20-over matches at once, between two like sides that both play as `cricsheet` does."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from rlenvs.cricket import _opponent
from rlenvs.cricket._figures import Results
from rlenvs.cricket._innings import REGULAR_BOWLERS
from rlenvs.cricket._league import Cell, League, cell_indices
from rlenvs.cricket._odds import WAYWARDNESS, over_shots, unscaled_odds, with_extras
from rlenvs.cricket._rosters import TEAMS
from rlenvs.cricket._terms import PITCHES, RUNS, T20_OVERS, Ball, Floats, Ints

SIDE = TEAMS["herons"]  # of no more than average skill; it plays its own double
_KINDS = [(bowler.bowls, bowler.role) for bowler in SIDE.attack[:REGULAR_BOWLERS]]
_BOWLERS, _BOWLER_BY_TURN = np.unique([_KINDS.index(kind) for kind in _KINDS], return_inverse=True)
_PAIRS = tuple(product(SIDE.players, (SIDE.attack[first] for first in _BOWLERS)))
MATCHUP_SHAPE = (len(PITCHES), len(SIDE.players), len(_BOWLERS))  # bowlers of a kind are alike
BOWLER_SHARES = np.bincount(_BOWLER_BY_TURN) / REGULAR_BOWLERS
_PLANS = np.unique(np.concatenate([_opponent.bowling_odds(b, a)[0] for a, b in _PAIRS]))
_RUNS = np.array(RUNS)


class Simulated(NamedTuple):
    results: Results
    pitches: Ints  # by match
    deliveries: Floats  # how many, by cell and MATCHUP_SHAPE


def usual_odds(cell: Cell, pitch_spread: float) -> Floats:
    """Probabilities by MATCHUP_SHAPE and `Ball`, over the usual plans and shots."""
    shots = _opponent.SHOT_ODDS[cell.intent, _PLANS]
    off_the_bat = over_shots(cell, _unscaled(pitch_spread), shots)
    by_plan = with_extras(cell, off_the_bat, WAYWARDNESS[_PLANS])
    return np.asarray(_plan_odds(cell.intent)[:, None] @ by_plan).reshape(*MATCHUP_SHAPE, -1)


@lru_cache(maxsize=1)
def _unscaled(spread: float) -> Floats:
    return np.array(
        [[unscaled_odds(spread, pitch, *pair)[_PLANS] for pair in _PAIRS] for pitch in PITCHES]
    )


@lru_cache(maxsize=len(_opponent.SHOT_ODDS))
def _plan_odds(intent: int) -> Floats:
    odds = np.zeros((len(_PAIRS), len(_PLANS)))
    for row, (batter, bowler) in zip(odds, _PAIRS, strict=True):
        used, by_intent = _opponent.bowling_odds(bowler, batter)
        row[_PLANS.searchsorted(used)] = by_intent[intent]
    return odds


def simulate(league: League, matches: int, seed: int) -> Simulated:
    odds = np.array([usual_odds(cell, league.pitch_spread) for cell in league.cells])
    cumulative, rng = odds.cumsum(axis=-1)[..., :-1], np.random.default_rng(seed)
    pitches = np.arange(matches) % len(PITCHES)
    deliveries = np.zeros(odds.shape[:-1])
    runs_by_over, balls_by_over = np.zeros((2, T20_OVERS))

    def play_innings(target: Ints | None) -> Ints:
        """The laws of `Innings.after`, for the matches that are still in play."""
        runs, lost, balls, striker = np.zeros((4, matches), np.int64)
        non_striker, live = striker + 1, np.arange(matches)
        while len(live):
            over, left = balls[live] // 6, 6 * T20_OVERS - balls[live]
            needed = np.zeros_like(live) if target is None else (target - runs)[live]
            cell = cell_indices(left, lost[live], needed, league.runs_a_ball)
            matchup = (cell, pitches[live], striker[live], _BOWLER_BY_TURN[over % REGULAR_BOWLERS])
            ball = (cumulative[matchup] <= rng.random((len(live), 1))).sum(axis=1)
            legal, out = ball < Ball.WIDE, live[ball == Ball.WICKET]
            np.add.at(deliveries, matchup, 1.0)
            runs_by_over[:] += np.bincount(over, _RUNS[ball], T20_OVERS)
            balls_by_over[:] += np.bincount(over, legal, T20_OVERS)

            runs[live] += _RUNS[ball]
            balls[live] += legal
            lost[out] += 1
            striker[out] = lost[out] + 1
            crossed = live[legal & ((_RUNS[ball] % 2 == 1) != (balls[live] % 6 == 0))]
            striker[crossed], non_striker[crossed] = non_striker[crossed], striker[crossed]
            in_play = (balls < 6 * T20_OVERS) & (lost < 10)
            live = np.flatnonzero(in_play if target is None else in_play & (runs < target))
        return np.asarray(runs)

    first = play_innings(None)
    margins = np.sign(play_innings(first + 1) - first)
    return Simulated(Results(first, margins, runs_by_over, balls_by_over), pitches, deliveries)
