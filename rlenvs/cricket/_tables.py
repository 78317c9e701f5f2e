"""Real deliveries become a table of outcomes by phase and match situation."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from rlenvs.cricket._cricsheet import Deliveries
from rlenvs.cricket._league import CELL_SHAPE
from rlenvs.cricket._terms import RUNS, Ball, Floats, Ints

_BALL_FOR_RUNS = np.array(
    [Ball.DOT, Ball.ONE, Ball.TWO, Ball.THREE, Ball.FOUR, Ball.FOUR, Ball.SIX]
)
_ANY_T20 = np.array([5, 30, 37, 6, 0.5, 11, 4, 2.5, 3.5, 0.5]) / 100  # rough shares, by Ball
# How large each kind of effect is expected to be, in log-odds. One with few balls stays near 0.
_PRIOR_SD = {"league": 3.0, "phase": 1.0, "main": 0.3, "pair": 0.12, "cell": 0.08}


def off_the_bat(balls: Deliveries, out: Ints) -> Ints:
    """The `Ball` of each delivery, extras aside."""
    return np.where(out > 0, Ball.WICKET, _BALL_FOR_RUNS[np.minimum(balls["off_the_bat"], 6)])


def count_outcomes(balls: Deliveries, cells: Ints) -> Floats:
    """By cell and `Ball`, with the same runs, wickets and legal balls as the real ones.

    The game has no five wides, run-out on a second run, or six off a no-ball. Runs that no `Ball`
    carries are counted as leg byes, each in place of a dot; so is a wicket off a wide.
    """
    rebowled = np.where(balls["wide"], Ball.WIDE, Ball.NO_BALL)
    ball = np.where(
        balls["wide"] | balls["no_ball"], rebowled, off_the_bat(balls, balls["wickets"])
    )
    counts = np.zeros((np.prod(CELL_SHAPE), len(Ball)))
    np.add.at(counts, (cells, ball), 1)
    for kind, unplaced in (
        (Ball.LEG_BYE, balls["runs"] - np.take(RUNS, ball)),
        (Ball.WICKET, balls["wickets"] - (ball == Ball.WICKET)),
    ):
        moved = np.clip(np.bincount(cells, unplaced, len(counts)), 0, counts[:, Ball.DOT])
        counts[:, kind] += moved
        counts[:, Ball.DOT] -= moved
    return counts


def smooth(counts: Floats) -> Floats:
    """Shares by cell and `Ball`, from a multinomial regression with a ridge penalty."""
    design, totals = _design(), counts.sum(axis=1, keepdims=True)
    size = counts.sum() ** 0.5  # brings the curvature near 1, which the optimiser likes

    def logits(weights: Floats) -> Floats:
        return np.asarray(np.log(_ANY_T20) + design @ weights.reshape(-1, len(Ball)) / size)

    def loss(weights: Floats) -> tuple[float, Floats]:
        log_shares = log_softmax(logits(weights), axis=1)
        slope = design.T @ (totals * np.exp(log_shares) - counts) / size
        value = weights @ weights / size**2 / 2 - (counts * log_shares).sum()
        return float(value), slope.ravel() + weights / size**2

    start = np.zeros(design.shape[1] * len(Ball))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12})
    return np.asarray(softmax(logits(best.x), axis=1))


def _design() -> Floats:
    """By cell and effect. Wickets and pressure also have a slope, for cells with no balls."""
    stage, band, pressure = np.indices(CELL_SHAPE).reshape(3, -1)
    phase, chasing = stage // 2, pressure > 0

    def each(*factors: Ints) -> Floats:
        levels = np.unique(np.stack(factors), axis=1, return_inverse=True)[1].ravel()
        return np.eye(levels.max() + 1)[levels]

    slopes = np.stack([band - 1, chasing * (pressure - 3)], axis=1) / 2
    effects = {
        "league": [np.ones((len(phase), 1))],
        "phase": [each(phase)],
        "main": [each(stage), each(band), each(pressure), each(phase, chasing.astype(int)), slopes],
        "pair": [each(stage, band), each(stage, pressure), each(band, pressure)],
        "cell": [each(stage, band, pressure)],
    }
    return np.hstack([_PRIOR_SD[kind] * np.hstack(parts) for kind, parts in effects.items()])
