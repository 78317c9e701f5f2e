"""The reference captains. Each picks a stroke when batting, and a field and delivery when bowling.

`constant` and `scripted` are given only the view, which holds what the observation says.
"""

from rlenvs.cricket._effects import WEAKNESS
from rlenvs.cricket._moment import Moment
from rlenvs.cricket._terms import (
    ALL_STROKES,
    PLAIN_STROKES,
    PLANS,
    Delivery,
    Length,
    Plan,
    Shot,
    Stroke,
)
from rlenvs.cricket._view import View

_WORTH_A_FIELD_CHANGE = 1e-3
_SHOT_FOR: dict[Length, Shot] = {"full": "boundary", "short": "six"}
_PLAN_FOR: dict[Length, Plan] = {
    "good": ("balanced", Delivery("outside_off", "good")),
    "full": ("defensive", Delivery("stumps", "full")),
    "short": ("defensive", Delivery("stumps", "short", "slower_ball")),
    "yorker": ("aggressive", Delivery("stumps", "yorker", "yorker")),
}
_GOOD_LENGTH_FIELD_BACK: Plan = ("defensive", Delivery("outside_off", "good"))


def constant(view: View) -> Stroke | Plan:
    """The fixed shot, and the fixed field and delivery, that score best at this length."""
    if view.delivery is None:
        in_short_games = {1: _PLAN_FOR["yorker"], 2: _GOOD_LENGTH_FIELD_BACK}
        return in_short_games.get(view.innings.overs, _PLAN_FOR["good"])
    # Slogging pays only where there are two wickets for twelve balls.
    return Stroke("boundary" if view.innings.overs == 2 else "rotate")


def scripted(view: View) -> Stroke | Plan:
    """Hit the loose balls and work the good ones; bowl at the striker's weakness."""
    innings = view.innings
    if view.delivery is None:
        length = WEAKNESS[innings.striker.style]
        if length == "yorker" and innings.bowler.bowls == "spin":
            length = "good"
        if length == "good" and innings.phase == "death":
            return _GOOD_LENGTH_FIELD_BACK
        return _PLAN_FOR[length]

    needed = innings.runs_needed
    rate = None if needed is None else needed / innings.balls_left
    if rate is not None and rate <= 0.8:
        return Stroke("rotate")
    desperate = rate is not None and rate > 2
    return Stroke(_SHOT_FOR.get(view.delivery.length, "boundary" if desperate else "rotate"))


def oracle(moment: Moment, *, detailed: bool) -> Stroke | Plan:
    """The best choice by the true odds of this ball and the solver's values after it."""
    if moment.bats:
        worth = moment.batting_odds(detailed=detailed) @ moment.outlook
        return (ALL_STROKES if detailed else PLAIN_STROKES)[int(worth.argmax())]
    changes = [field != moment.view.field for field, _ in PLANS]
    worth = moment.bowling_odds() @ moment.outlook
    worth[changes] -= _WORTH_A_FIELD_CHANGE
    return PLANS[int(worth.argmax())]
