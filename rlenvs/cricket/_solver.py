"""The captain's chance of winning under best play, by dynamic programming.

The state is balls, wickets and runs. The batters are taken to be the next two in the order, each
on strike half the time, and the bowlers to take their usual turns; so the values are close to
those of the full game but not equal to them. The score's mean is exact all the same.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from rlenvs.cricket import _opponent
from rlenvs.cricket._contest import Contest, intent_in
from rlenvs.cricket._innings import Innings, usual_bowler
from rlenvs.cricket._league import Cell, League
from rlenvs.cricket._odds import Matchup, odds_when_batting, odds_when_bowling
from rlenvs.cricket._terms import (
    PLANS,
    RUNS,
    Ball,
    Floats,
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
def solve(
    contest: Contest, overs: int, pitch: Pitch, *, bats: bool, chase: bool, best: bool = True
) -> Values:
    """The table for an innings in which the captain bats or bowls.

    Without `best`, the captain plays as the opponent would: it is then a forecast of usual play.
    """
    wickets, width = wickets_allowed(overs), 14 * overs + 32
    if chase:
        batting_result = np.concatenate([np.zeros(width - 2), [0.5, 1.0]])
        final = batting_result if bats else 1 - batting_result
    else:
        start = solve(contest, overs, pitch, bats=not bats, chase=True, best=best).table[-1, 0]
        final = start[np.maximum(width - 2 - np.arange(width), 0)]

    league, own, rival, fitted = contest
    batting, bowling = (own, rival) if bats else (rival, own)
    ball = (_batting if bats else _bowling) if best else _usual
    table = np.tile(final, (6 * overs + 1, wickets + 1, 1))
    onward = np.minimum(np.arange(width)[:, None] + RUNS, width - 1)  # by column and Ball

    for left, lost in product(range(1, 6 * overs + 1), range(wickets)):
        over = (6 * overs - left) // 6
        bowler = usual_bowler(bowling, over)
        situation = Situation(phase_of(over, overs), left, wickets - lost, None, overs)
        following = table[left - 1, lost][onward]
        following[:, Ball.WICKET] = table[left - 1, lost + 1]
        following[:, _LEGAL:] = 0
        strikers = []
        for batter in batting.players[lost : lost + 2]:
            legal, again = np.empty((2, len(PLANS) if ball is _bowling else 1, width))
            for cell, intent, columns in _stretches(league, fitted, situation, width, chase):
                matchup = Matchup(cell, league.pitch_spread, pitch, batter, bowler)
                legal[:, columns], again[:, columns] = ball(matchup, intent, following[columns].T)
            strikers.append((legal, again))
        value = table[left - 1, lost]
        for _ in range(_REBOWL_PASSES):
            after_rebowl = value[onward[:, Ball.WIDE]]
            worth = [(legal + again * after_rebowl).max(axis=0) for legal, again in strikers]
            value = np.mean(worth, axis=0)
            if chase:
                value[-1] = final[-1]
        table[left, lost] = value
    return Values(table)


@lru_cache(maxsize=4096)
def _stretches(
    league: League, fitted: bool, situation: Situation, width: int, chase: bool
) -> list[tuple[Cell, int, slice]]:
    """The runs of columns that share a cell and an intent."""

    def kind(column: int) -> tuple[Cell, int]:
        here = situation._replace(runs_needed=width - 1 - column) if chase else situation
        return league.cell(here), intent_in(league, fitted, here)

    stretches, start = [], 0
    while start < width:  # a kind never comes back, so its end can be found by halving
        here = kind(start)
        end = bisect_left(range(width), True, start, key=lambda at: kind(at) != here)
        stretches.append((*here, slice(start, end)))
        start = end
    return stretches


# Each of these gives, by choice and column, what the legal outcomes are worth and the chance that
# the ball is bowled again.


def _batting(matchup: Matchup, intent: int, following: Floats) -> tuple[Floats, Floats]:
    """No shot makes a wide more likely, so the best one can be picked here."""
    chances = _opponent.bowling_odds(matchup.bowler, matchup.batter)[1][intent]
    odds = odds_when_batting(matchup)
    return chances @ (odds @ following).max(axis=1), (chances @ odds[:, 0, _LEGAL:]).sum()


def _bowling(matchup: Matchup, intent: int, following: Floats) -> tuple[Floats, Floats]:
    odds = odds_when_bowling(matchup, intent)
    return odds @ following, odds[:, _LEGAL:].sum(axis=-1, keepdims=True)


def _usual(matchup: Matchup, intent: int, following: Floats) -> tuple[Floats, Floats]:
    used, chances = _opponent.bowling_odds(matchup.bowler, matchup.batter)
    odds = chances[intent] @ odds_when_bowling(matchup, intent)[used]
    return odds @ following, odds[_LEGAL:].sum()
