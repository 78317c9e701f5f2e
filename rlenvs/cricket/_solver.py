"""The captain's chance of winning under best play, by dynamic programming.

The state is balls, wickets and runs. The batters are taken to be the next two in the order, each
on strike half the time, and the bowlers to take their usual turns; so the values are close to
those of the full game but not equal to them. The score's mean is exact all the same.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from rlenvs.cricket import _opponent
from rlenvs.cricket._innings import Innings, usual_bowler
from rlenvs.cricket._odds import Matchup, ball_odds, odds_when_bowling
from rlenvs.cricket._rosters import Team
from rlenvs.cricket._terms import (
    PLANS,
    RUNS,
    Ball,
    Floats,
    Ints,
    Phase,
    Pitch,
    Situation,
    phase_of,
    wickets_allowed,
)

_LEGAL = Ball.WIDE  # outcomes before this one use up a ball
_REBOWL_PASSES = 3  # each accounts for one more wide in a row


@dataclass(frozen=True)
class Values:
    """One innings' table, by balls left, wickets lost and runs.

    Runs count from zero in the first innings. In a chase, the last column is a win for the
    batting side and the one before it a tie. Runs past either edge take the edge's value.
    """

    table: Floats

    def _columns(self, innings: Innings) -> list[int]:
        """Where each `Ball` would take the runs."""
        last = self.table.shape[2] - 1
        here = innings.runs if innings.target is None else last - innings.target + innings.runs
        if 0 <= here <= last - 6:
            return [here + runs for runs in RUNS]
        return [min(last, max(0, here + runs)) for runs in RUNS]

    def now(self, innings: Innings) -> float:
        column = self._columns(innings)[Ball.DOT]
        return float(self.table[innings.balls_left, innings.wickets, column])

    def after_each_ball(self, innings: Innings) -> Floats:
        """The value of the scoreboard that each `Ball` would leave."""
        table, left, lost = self.table, innings.balls_left, innings.wickets
        columns = self._columns(innings)
        values: Floats = table[left - 1, lost].take(columns)
        values[Ball.WICKET] = table[left - 1, lost + 1, columns[Ball.WICKET]]
        values[_LEGAL:] = table[left, lost, columns[Ball.WIDE]]
        return values


@lru_cache(maxsize=32)
def solve(own: Team, rival: Team, overs: int, pitch: Pitch, *, bats: bool, chase: bool) -> Values:
    """The table for an innings in which the captain of `own` bats or bowls."""
    wickets, width = wickets_allowed(overs), 14 * overs + 32
    if chase:
        batting_result = np.concatenate([np.zeros(width - 2), [0.5, 1.0]])
        final = batting_result if bats else 1 - batting_result
    else:
        start = solve(own, rival, overs, pitch, bats=not bats, chase=True).table[-1, 0]
        final = start[np.maximum(width - 2 - np.arange(width), 0)]

    batting, bowling = (own, rival) if bats else (rival, own)
    table = np.tile(final, (6 * overs + 1, wickets + 1, 1))
    onward = np.minimum(np.arange(width)[:, None] + RUNS, width - 1)  # by column and Ball

    for left, lost in product(range(1, 6 * overs + 1), range(wickets)):
        over = (6 * overs - left) // 6
        phase, bowler = phase_of(over, overs), usual_bowler(bowling, over)
        moods = _moods(phase, left, wickets - lost, width, chase)
        following = table[left - 1, lost][onward]
        following[:, Ball.WICKET] = table[left - 1, lost + 1]
        following[:, _LEGAL:] = 0
        ball = _batting if bats else _bowling
        strikers = [
            ball((phase, pitch, batter, bowler), following, moods)
            for batter in batting.players[lost : lost + 2]
        ]
        value = table[left - 1, lost]
        for _ in range(_REBOWL_PASSES):
            after_rebowl = value[onward[:, Ball.WIDE]]
            best = [(legal + again * after_rebowl).max(axis=0) for legal, again in strikers]
            value = np.mean(best, axis=0)
            if chase:
                value[-1] = final[-1]
        table[left, lost] = value
    return Values(table)


@lru_cache(maxsize=4096)
def _moods(phase: Phase, balls_left: int, wickets_left: int, width: int, chase: bool) -> Ints:
    """By column."""
    needs = range(width - 1, -1, -1) if chase else [None] * width
    return np.array([_opponent.mood(Situation(phase, balls_left, wickets_left, n)) for n in needs])


# Each of these gives, by choice and column, what the legal outcomes are worth and the chance that
# the ball is bowled again.


def _batting(matchup: Matchup, following: Floats, moods: Ints) -> tuple[Floats, Floats]:
    """No shot makes a wide more likely, so the best one can be picked here."""
    _, _, batter, bowler = matchup
    used, plan_odds = _opponent.bowling_odds(bowler, batter)
    odds, chances = ball_odds(*matchup)[used], plan_odds[moods].T
    best = (odds @ following.T).max(axis=1)
    again = odds[:, 0, _LEGAL:].sum(axis=-1) @ chances
    return (best * chances).sum(axis=0)[None], again[None]


def _bowling(matchup: Matchup, following: Floats, moods: Ints) -> tuple[Floats, Floats]:
    legal = np.empty((len(PLANS), len(following)))
    for mood in np.unique(moods).tolist():
        odds, columns = odds_when_bowling(*matchup, mood), moods == mood
        legal[:, columns] = odds @ following[columns].T
    return legal, odds[:, _LEGAL:].sum(axis=-1, keepdims=True)
