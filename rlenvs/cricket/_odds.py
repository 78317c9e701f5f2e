"""The true odds of a ball: the modelled effects, scaled so that usual play gives real rates."""

from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from rlenvs.cricket import _opponent
from rlenvs.cricket._effects import log_odds, stroke_effect, waywardness
from rlenvs.cricket._rosters import TEAMS, Player
from rlenvs.cricket._terms import (
    ALL_STROKES,
    PITCHES,
    PLANS,
    SHOTS,
    Ball,
    Delivery,
    Floats,
    Phase,
    Pitch,
)

Matchup = tuple[Phase, Pitch, Player, Player]  # batter, then bowler


class Rates(NamedTuple):
    """Per legal ball, but for the run rate. Dots count every ball with no run off the bat."""

    run_rate: float
    wickets: float
    dots: float
    ones: float
    twos: float
    fours: float
    sixes: float
    extras: float


# Men's Indian Premier League, 2008 to 2025. Data: Cricsheet.
REAL_RATES: dict[Phase, Rates] = {
    "powerplay": Rates(7.88, 0.040, 0.488, 0.267, 0.043, 0.159, 0.038, 0.077),
    "middle": Rates(7.80, 0.043, 0.337, 0.457, 0.067, 0.091, 0.046, 0.057),
    "death": Rates(9.99, 0.085, 0.308, 0.396, 0.091, 0.119, 0.083, 0.088),
}
_LEG_BYE_SHARE = 0.3  # of extras; the rest are bowled again
_WIDE_SHARE = 0.88  # of those bowled again
_USUAL_BATTERS: dict[Phase, slice] = {
    "powerplay": slice(0, 3),
    "middle": slice(1, 6),
    "death": slice(3, 8),
}
_WAYWARDNESS = np.array([waywardness(delivery) for _, delivery in PLANS])
_IS_LEGAL = np.array([float(ball < Ball.WIDE) for ball in Ball])


class _Calibration(NamedTuple):
    shift: Floats  # of the log-odds off the bat
    leg_bye: float  # the share of balls not scored from
    rebowl: Floats  # by plan


@cache
def _calibrate(phase: Phase) -> _Calibration:
    """Iterative proportional fitting, over the default sides playing as the heuristic does."""
    real, usual = REAL_RATES[phase], _opponent.USUAL_MOOD[phase]
    threes = 1 - (real.dots + real.ones + real.twos + real.fours + real.sixes)
    misses = real.dots - real.wickets
    wanted = np.array([real.wickets, misses, real.ones, real.twos, threes, real.fours, real.sixes])

    tables, shares, plans = [], [], []
    sides = TEAMS["herons"], TEAMS["jackals"]
    for batting, bowling in (sides, sides[::-1]):
        batters = batting.players[_USUAL_BATTERS[phase]]
        for pitch, batter, bowler in product(PITCHES, batters, bowling.attack[:5]):
            used, odds = _opponent.bowling_odds(bowler, batter)
            tables.append(log_odds(pitch, batter, bowler)[used])
            shares.append(odds[usual])
            plans.append(used)
    share = np.concatenate(shares) / len(shares)
    plan = np.concatenate(plans)
    weights = (share[:, None] * _opponent.SHOT_ODDS[usual, plan]).ravel()
    unscaled = np.exp(np.concatenate(tables)).reshape(len(weights), -1)

    scale = np.ones_like(wanted)
    for _ in range(30):
        scale = wanted / ((weights / (unscaled @ scale)) @ unscaled)
    rebowled = real.extras * (1 - _LEG_BYE_SHARE)
    usual_waywardness = share @ _WAYWARDNESS[plan]
    return _Calibration(
        shift=np.log(scale),
        leg_bye=real.extras * _LEG_BYE_SHARE / misses,
        rebowl=_WAYWARDNESS / usual_waywardness * rebowled / (1 + rebowled),
    )


@lru_cache(maxsize=1024)
def ball_odds(phase: Phase, pitch: Pitch, batter: Player, bowler: Player) -> Floats:
    """Probabilities by plan, plain shot and `Ball`."""
    shift, leg_bye, rebowl = _calibrate(phase)
    off_the_bat = np.exp(log_odds(pitch, batter, bowler) + shift)
    odds = np.empty((len(PLANS), len(SHOTS), len(Ball)))
    odds[..., : Ball.LEG_BYE] = off_the_bat / off_the_bat.sum(axis=-1, keepdims=True)
    odds[..., Ball.LEG_BYE] = odds[..., Ball.DOT] * leg_bye
    odds[..., Ball.DOT] *= 1 - leg_bye
    odds[..., : Ball.WIDE] *= 1 - rebowl[:, None, None]
    odds[..., Ball.WIDE :] = rebowl[:, None, None] * [_WIDE_SHARE, 1 - _WIDE_SHARE]
    return odds


@lru_cache(maxsize=4096)
def odds_when_bowling(
    phase: Phase, pitch: Pitch, batter: Player, bowler: Player, mood: int
) -> Floats:
    """Probabilities by plan and `Ball`, over the shots that the opponent plays in this mood."""
    odds = ball_odds(phase, pitch, batter, bowler)
    return np.asarray(np.einsum("ps,psb->pb", _opponent.SHOT_ODDS[mood], odds))


def stroke_odds(phase: Phase, pitch: Pitch, batter: Player, bowler: Player, plan: int) -> Floats:
    """Probabilities by each of ALL_STROKES and `Ball`, against one plan."""
    plain = ball_odds(phase, pitch, batter, bowler)[plan]
    odds: Floats = np.repeat(plain, len(ALL_STROKES) // len(SHOTS), axis=0)
    odds *= _stroke_factors(PLANS[plan][1])
    odds *= (plain[0] @ _IS_LEGAL) / (odds @ _IS_LEGAL)[:, None]
    odds[:, Ball.WIDE :] = plain[0, Ball.WIDE :]
    return odds


@cache
def _stroke_factors(delivery: Delivery) -> Floats:
    """By stroke and `Ball`. A leg bye is a kind of dot ball, and no stroke changes the others."""
    factors = np.exp([stroke_effect(stroke, delivery) for stroke in ALL_STROKES])
    return np.array(factors[:, [*range(Ball.LEG_BYE), Ball.DOT, Ball.DOT, Ball.DOT]], order="C")
