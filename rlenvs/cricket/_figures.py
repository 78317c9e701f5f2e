"""The figures by which real and simulated matches are compared."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlenvs.cricket._cricsheet import Match
from rlenvs.cricket._league import Figures
from rlenvs.cricket._terms import PHASES, T20_OVERS, Floats, Ints, phase_of

PHASE_OF_OVER = np.array([PHASES.index(phase_of(over, T20_OVERS)) for over in range(T20_OVERS)])
BAND = 10  # of first-innings totals, in runs


class Results(NamedTuple):
    first_innings: Ints
    chase: Ints  # 1 for a win, 0 for a tie and -1 for a loss
    runs_by_over: Floats  # of both innings
    balls_by_over: Floats  # legal ones


def results_of(matches: Sequence[Match]) -> Results:
    balls = np.concatenate([match.deliveries for match in matches])
    return Results(
        np.array([match.first_innings for match in matches]),
        np.array([{True: 1, None: 0, False: -1}[match.chase_won] for match in matches]),
        np.bincount(balls["over"], balls["runs"], T20_OVERS).astype(float),
        np.bincount(balls["over"], 1 - balls["wide"] - balls["no_ball"], T20_OVERS).astype(float),
    )


def figures_of(results: Results) -> Figures:
    totals, chase, runs, balls = results

    def run_rate(overs: int | Ints) -> float | None:
        bowled = balls[overs].sum()
        return round(float(6 * runs[overs].sum() / bowled), 4) if bowled else None

    def in_bands(chosen: Ints) -> dict[int, int]:
        return dict(sorted(Counter((chosen // BAND * BAND).tolist()).items()))

    return Figures(
        matches=len(totals),
        first_innings_mean=round(float(totals.mean()), 4),
        first_innings_sd=round(float(totals.std(ddof=1)), 4) if len(totals) > 1 else None,
        chase_win_rate=round(float((chase[chase != 0] > 0).mean()), 4) if chase.any() else None,
        run_rates={
            phase: run_rate(np.flatnonzero(index == PHASE_OF_OVER))
            for index, phase in enumerate(PHASES)
        },
        run_rate_by_over=tuple(map(run_rate, range(T20_OVERS))),
        totals=in_bands(totals),
        chases_won=in_bands(totals[chase > 0]),
        chases_lost=in_bands(totals[chase < 0]),
    )
