"""The true odds of a ball: the modelled effects, scaled to a league's table for the situation."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from rlenvs.cricket import _opponent
from rlenvs.cricket._effects import log_odds, pitch_effect, stroke_effect, waywardness
from rlenvs.cricket._league import Cell
from rlenvs.cricket._rosters import Player
from rlenvs.cricket._terms import ALL_STROKES, PLANS, SHOTS, Ball, Delivery, Floats, Ints, Pitch

WAYWARDNESS = np.array([waywardness(delivery) for _, delivery in PLANS])
_EVERY_PLAN = slice(None)
_MOST_REBOWLED = 0.8  # so that an over always ends
_IS_LEGAL = np.array([float(ball < Ball.WIDE) for ball in Ball])


class Matchup(NamedTuple):
    cell: Cell
    pitch_spread: float
    pitch: Pitch
    batter: Player
    bowler: Player


@lru_cache(maxsize=512)
def unscaled_odds(pitch_spread: float, pitch: Pitch, batter: Player, bowler: Player) -> Floats:
    """By plan, shot and outcome off the bat."""
    return np.exp(log_odds(pitch, batter, bowler) + pitch_spread * pitch_effect(pitch))


def with_extras(cell: Cell, off_the_bat: Floats, wayward: Floats) -> Floats:
    """Probabilities off the bat become probabilities by `Ball`."""
    rebowl = np.minimum(cell.rebowl * wayward, _MOST_REBOWLED)[..., None]
    odds = np.empty((*off_the_bat.shape[:-1], len(Ball)))
    odds[..., : Ball.LEG_BYE] = off_the_bat * (1 - rebowl)
    odds[..., Ball.LEG_BYE] = odds[..., Ball.DOT] * cell.leg_bye
    odds[..., Ball.DOT] *= 1 - cell.leg_bye
    odds[..., Ball.WIDE :] = rebowl * (1 - cell.no_ball, cell.no_ball)
    return odds


def over_shots(cell: Cell, unscaled: Floats, shots: Floats) -> Floats:
    """Probabilities off the bat, where each shot is played as often as `shots` says."""
    scale = np.array(cell.scale)
    weights = shots / np.tensordot(unscaled, scale, 1)
    return np.asarray((weights[..., None, :] @ unscaled)[..., 0, :] * scale)


@lru_cache(maxsize=4096)
def odds_when_batting(matchup: Matchup) -> Floats:
    """Probabilities by each plan that this bowler uses, plain shot and `Ball`."""
    used, _ = _opponent.bowling_odds(matchup.bowler, matchup.batter)
    return ball_odds(matchup, used)


def ball_odds(matchup: Matchup, plans: Ints | slice = _EVERY_PLAN) -> Floats:
    """Probabilities by plan, plain shot and `Ball`."""
    odds = unscaled_odds(*matchup[1:])[plans] * matchup.cell.scale
    odds /= odds.sum(axis=-1, keepdims=True)
    return with_extras(matchup.cell, odds, WAYWARDNESS[plans, None])


@lru_cache(maxsize=4096)
def odds_when_bowling(matchup: Matchup, intent: int) -> Floats:
    """Probabilities by plan and `Ball`, over the shots that the opponent plays at this intent."""
    odds = over_shots(matchup.cell, unscaled_odds(*matchup[1:]), _opponent.SHOT_ODDS[intent])
    return with_extras(matchup.cell, odds, WAYWARDNESS)


def stroke_odds(plain: Floats, delivery: Delivery) -> Floats:
    """Probabilities by each of ALL_STROKES and `Ball`, from those of the plain shots."""
    odds: Floats = np.repeat(plain, len(ALL_STROKES) // len(SHOTS), axis=0)
    odds *= _stroke_factors(delivery)
    odds *= (plain[0] @ _IS_LEGAL) / (odds @ _IS_LEGAL)[:, None]
    odds[:, Ball.WIDE :] = plain[0, Ball.WIDE :]
    return odds


@cache
def _stroke_factors(delivery: Delivery) -> Floats:
    """By stroke and `Ball`. A leg bye is a kind of dot ball, and no stroke changes the others."""
    factors = np.exp([stroke_effect(stroke, delivery) for stroke in ALL_STROKES])
    return np.array(factors[:, [*range(Ball.LEG_BYE), Ball.DOT, Ball.DOT, Ball.DOT]], order="C")
