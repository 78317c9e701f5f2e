"""How choices, players and conditions tilt a ball. These are modelled, not fitted to data.

An effect adds to the log-odds of the seven outcomes off the bat, for each of the six shots.
"""

from functools import cache

import numpy as np

from rlenvs.cricket._rosters import Player
from rlenvs.cricket._terms import PLANS, Delivery, Field, Floats, Length, Pitch, Stroke

_NEVER = 1e-9
_SHOT_ODDS = np.log(
    [  # wicket, dot, 1, 2, 3, 4, 6
        [0.010, 0.990, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER],  # leave
        [0.006, 0.760, 0.210, 0.012, 0.001, 0.011, _NEVER],  # defensive
        [0.012, 0.240, 0.690, 0.040, 0.002, 0.016, _NEVER],  # single
        [0.028, 0.260, 0.460, 0.160, 0.008, 0.080, 0.004],  # rotate
        [0.090, 0.360, 0.220, 0.050, 0.005, 0.235, 0.040],  # boundary
        [0.160, 0.370, 0.130, 0.040, 0.003, 0.087, 0.210],  # six
    ]
)
_LEAVE, _WORK, _FOUR, _SIX, _ATTACK = [0], [2, 3], [4], [5], [4, 5]


def _tilt(
    shots: list[int] | None = None, *, out: float = 0, run: float = 0, hit: float = 0
) -> Floats:
    """Move the odds of getting out, of running, and of reaching the rope, for some shots or all."""
    effect = np.zeros_like(_SHOT_ODDS)
    effect[shots or slice(None)] = [out, 0, run, run, run, hit, hit]
    return effect


_NONE = _tilt()
SKILL = _tilt(out=-1, run=0.5, hit=1)[0]  # for each unit of the batter's over the bowler's
FLAIR = _tilt(out=0.5, hit=0.5)[0]  # for each unit of aggression
SCORING = _tilt(out=-0.5, run=0.5, hit=1)[0]  # of easier conditions
_LENGTH = {
    "good": _tilt(_ATTACK, out=0.5, hit=-0.5) + _tilt(_WORK, run=0.1),
    "full": _tilt(_FOUR, out=-0.9, hit=0.9) + _tilt(_SIX, out=0.2) + _tilt(_WORK, out=0.6),
    "short": _tilt(_SIX, out=-0.9, hit=0.9) + _tilt(_FOUR, out=0.3) + _tilt(_WORK, run=-0.6),
    "yorker": _tilt(_ATTACK, out=0.8, hit=-1.2) + _tilt(_WORK, run=0.4),
}
_LINE = {
    "stumps": _tilt(out=0.15, run=0.15, hit=0.1) + _tilt(_LEAVE, out=4.0),
    "outside_off": _tilt(_FOUR, out=0.1, hit=0.15) + _tilt(_WORK, run=-0.2),
    "wide": _tilt(out=-0.4) + _tilt(_SIX, hit=-0.5),
}
_VARIATION = {
    "stock": _NONE,
    "yorker": _tilt(out=0.25, hit=-0.1),
    "bouncer": _tilt(out=0.6, run=-0.2),
    "slower_ball": _tilt(_SIX, out=0.5, hit=-0.4) + _tilt(_WORK, out=-0.3, run=0.3, hit=0.3),
}
_LOOSE = _tilt(out=-0.8, run=0.3, hit=1.0)
_FIELD = {
    "aggressive": _tilt(out=0.35, run=-0.5) + _tilt(_ATTACK, out=-0.9, hit=0.7),
    "balanced": _NONE,
    "defensive": _tilt(out=-0.4, run=0.6) + _tilt(_ATTACK, out=0.8, hit=-0.3),
}
_STYLE = {
    "anchor": _tilt(out=-0.3, run=0.15) + _tilt(_SIX, out=0.4, hit=-0.5),
    "stroker": _tilt(_FOUR, out=-0.15, hit=0.2),
    "hitter": _tilt(_SIX, out=-0.2, hit=0.35) + _tilt(_WORK, out=0.2, run=-0.2),
    "tailender": _tilt(out=0.5, run=-0.2, hit=-0.5),
}
WEAKNESS: dict[str, Length] = {
    "anchor": "short",
    "stroker": "good",
    "hitter": "yorker",
    "tailender": "full",
}
_EXPOSED = _tilt(out=0.55, run=-0.15, hit=-0.55)
_PITCH = {
    ("flat", "pace"): _tilt(out=-0.2, hit=0.15),
    ("flat", "spin"): _tilt(out=-0.2, hit=0.15),
    ("green", "pace"): _tilt(out=0.3, hit=-0.1),
    ("green", "spin"): _tilt(out=-0.15, hit=0.1),
    ("dusty", "pace"): _tilt(out=-0.15, hit=0.1),
    ("dusty", "spin"): _tilt(out=0.3, hit=-0.15),
    ("slow", "pace"): _tilt(hit=-0.15),
    ("slow", "spin"): _tilt(hit=-0.15),
}
_EASE = {"flat": 1.3, "green": 0.3, "dusty": -0.3, "slow": -1.3}


def pitch_effect(pitch: Pitch) -> Floats:
    """What a unit of a league's `pitch_spread` adds to the modelled differences."""
    return np.asarray(_EASE[pitch] * SCORING)


def is_loose(delivery: Delivery, bowler: Player) -> bool:
    """A variation at odds with its length goes astray, as do a spinner's yorkers and bouncers."""
    _, length, variation = delivery
    if bowler.bowls == "spin" and (length == "yorker" or variation == "bouncer"):
        return True
    return {"yorker": "yorker", "bouncer": "short"}.get(variation, length) != length


def log_odds(pitch: Pitch, batter: Player, bowler: Player) -> Floats:
    """Indexed by plan, shot and outcome off the bat."""
    players = _STYLE[batter.style] + FLAIR * (batter.aggression - 0.5)
    players += SKILL * (batter.batting_skill - bowler.bowling_skill)
    if bowler.role == "allrounder":
        players += _tilt(out=-0.15, hit=0.15)
    effect: Floats = _SHOT_ODDS + players + _PITCH[pitch, bowler.bowls or "pace"]
    return effect + _plan_effects(WEAKNESS[batter.style], bowler)


@cache
def _plan_effects(weakness: str, bowler: Player) -> Floats:
    def effect(field: Field, delivery: Delivery) -> Floats:
        if is_loose(delivery, bowler):
            return _FIELD[field] + _LOOSE
        line, length, variation = delivery
        exposed = _EXPOSED if length == weakness else _NONE
        return _FIELD[field] + _LINE[line] + _LENGTH[length] + _VARIATION[variation] + exposed

    return np.array([effect(*plan) for plan in PLANS])


def waywardness(delivery: Delivery) -> float:
    """How often this delivery is a wide or a no-ball, relative to a stock ball at the stumps."""
    line, length, variation = delivery
    return (
        {"stumps": 1.0, "outside_off": 1.5, "wide": 4.0}[line]
        * {"good": 1.0, "full": 1.0, "short": 1.3, "yorker": 2.2}[length]
        * {"stock": 1.0, "yorker": 1.6, "bouncer": 1.8, "slower_ball": 1.3}[variation]
    )


_OFF_SIDE = ("cover", "point", "long_off")
_SQUARE = ("point", "square_leg", "fine_leg")
_TRAJECTORY = {
    None: [0, 0, 0, 0, 0, 0, 0],
    "ground": [-0.3, 0, 0, 0, 0, 0, -3.0],
    "lofted": [0.2, 0, 0, 0.2, 0.2, 0.2, 0.1],
    "aerial": [0.45, 0, -0.1, 0, 0, -0.2, 0.5],
}
_RISK = {"low": -1, "balanced": 0, "high": 1}


def stroke_effect(stroke: Stroke, delivery: Delivery) -> Floats:
    """What the details add to a plain shot. A zone helps if it suits both line and length."""
    fit = 0.0
    if stroke.zone:
        with_line = (stroke.zone in _OFF_SIDE) == (delivery.line != "stumps")
        with_length = (stroke.zone in _SQUARE) == (delivery.length == "short")
        fit = (-0.4, -0.1, 0.15)[with_line + with_length]
    risk = _RISK[stroke.risk]
    every_shot = _tilt(out=0.4 * risk - fit, hit=0.25 * risk + fit)
    return np.asarray(every_shot[0] + _TRAJECTORY[stroke.trajectory])
