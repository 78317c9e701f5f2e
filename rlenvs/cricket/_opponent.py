"""How an opponent plays at each intent, and the heuristic's choice of intent.

It is a mixed strategy with known odds, which the score relies on.
"""

from bisect import bisect_left
from functools import cache

import numpy as np

from rlenvs.cricket._effects import WEAKNESS
from rlenvs.cricket._rosters import Player
from rlenvs.cricket._terms import (
    FIELDS,
    PLAN_INDEX,
    PLANS,
    Delivery,
    Floats,
    Ints,
    Phase,
    Situation,
)

MOODS = ("blocking", "careful", "busy", "attacking", "slogging")
_USUAL_MOOD: dict[Phase, int] = {"powerplay": 2, "middle": 2, "death": 3}
_INTENTS_A_MOOD = 4  # intent is mood on a finer scale
USUAL_INTENT = {phase: _INTENTS_A_MOOD * mood for phase, mood in _USUAL_MOOD.items()}


def _by_intent(by_mood: list[list[float]]) -> Floats:
    moods = np.arange(len(MOODS))
    between = np.linspace(0, moods[-1], _INTENTS_A_MOOD * moods[-1] + 1)
    return np.array([np.interp(between, moods, column) for column in np.transpose(by_mood)]).T


_RUNS_A_BALL_TO_STEP_UP = (0.6, 1.0, 1.5, 2.1)
_SHOT_HABITS = _by_intent(
    [  # leave, defensive, single, rotate, boundary, six
        [0.03, 0.22, 0.50, 0.20, 0.05, 0.00],
        [0.01, 0.10, 0.37, 0.32, 0.17, 0.03],
        [0.01, 0.05, 0.22, 0.32, 0.30, 0.10],
        [0.00, 0.01, 0.10, 0.19, 0.42, 0.28],
        [0.00, 0.00, 0.02, 0.08, 0.30, 0.60],
    ]
)
_READING = {  # how the length and the field multiply those habits
    "good": (1, 1, 1.5, 3, 0.6, 0.4),
    "full": (1, 0.3, 0.3, 0.5, 8, 0.5),
    "short": (1, 0.3, 0.3, 0.5, 0.6, 12),
    "yorker": (0.2, 1, 3, 4, 0.3, 0.2),
    "aggressive": (1, 1, 0.5, 0.5, 2, 2),
    "balanced": (1, 1, 1, 1, 1, 1),
    "defensive": (1, 1, 1.5, 2, 0.6, 0.6),
}
SHOT_ODDS = _SHOT_HABITS[:, None] * np.array(  # by intent, plan and shot
    [np.multiply(_READING[field], _READING[delivery.length]) for field, delivery in PLANS]
)
SHOT_ODDS /= SHOT_ODDS.sum(axis=-1, keepdims=True)

_AT_THE_WEAKNESS = 2.5  # how much more often it bowls the length that the striker dislikes
_FIELD_ODDS = _by_intent(  # the batters'
    [  # aggressive, balanced, defensive
        [0.60, 0.30, 0.10],
        [0.45, 0.35, 0.20],
        [0.30, 0.40, 0.30],
        [0.25, 0.35, 0.40],
        [0.15, 0.30, 0.55],
    ]
)
_REPERTOIRE = {
    "pace": {
        Delivery("stumps", "good"): 0.12,
        Delivery("outside_off", "good"): 0.12,
        Delivery("stumps", "good", "slower_ball"): 0.06,
        Delivery("outside_off", "full"): 0.14,
        Delivery("wide", "full"): 0.08,
        Delivery("outside_off", "short"): 0.16,
        Delivery("stumps", "short", "bouncer"): 0.08,
        Delivery("stumps", "yorker"): 0.18,
        Delivery("stumps", "yorker", "yorker"): 0.06,
    },
    "spin": {
        Delivery("stumps", "good"): 0.22,
        Delivery("outside_off", "good"): 0.16,
        Delivery("stumps", "good", "slower_ball"): 0.12,
        Delivery("stumps", "full"): 0.14,
        Delivery("outside_off", "full"): 0.12,
        Delivery("wide", "full"): 0.04,
        Delivery("outside_off", "short"): 0.20,
    },
}


def intent(situation: Situation) -> int:
    """How hard a side bats: by the asking rate or the phase, and by the wickets it can spare."""
    phase, balls_left, wickets_left, runs_needed, _ = situation
    if runs_needed is None:
        wanted = _USUAL_MOOD[phase] + (balls_left <= wickets_left)
    else:
        wanted = bisect_left(_RUNS_A_BALL_TO_STEP_UP, runs_needed / balls_left)
    return _INTENTS_A_MOOD * max(0, wanted - (balls_left > 18 * wickets_left))


def mood_at(intent: int) -> str:
    return MOODS[round(intent / _INTENTS_A_MOOD)]


@cache
def bowling_odds(bowler: Player, batter: Player) -> tuple[Ints, Floats]:
    """The plans that this bowler uses, as indices into PLANS, and their odds by intent."""
    odds = np.zeros((len(_FIELD_ODDS), len(PLANS)))
    for delivery, share in _REPERTOIRE[bowler.bowls or "pace"].items():
        aim = _AT_THE_WEAKNESS if delivery.length == WEAKNESS[batter.style] else 1
        for column, field in enumerate(FIELDS):
            odds[:, PLAN_INDEX[field, delivery]] = aim * share * _FIELD_ODDS[:, column]
    used = np.flatnonzero(odds.any(axis=0))
    return used, odds[:, used] / odds.sum(axis=1, keepdims=True)
