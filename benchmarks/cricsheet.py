"""Fit cricket to half of a Cricsheet download, and compare it with the other half.

python benchmarks/cricsheet.py PATH [SPLITS]

The first two splits take alternate matches by date, and the rest are random. Each gap is simulated
less real. Beside it, in brackets, is the same gap for the fitted half itself: what chance put
between the halves, and no fit can remove.
"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from time import process_time
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax
from scipy.stats import norm

from rlenvs.cricket._archive import match_files
from rlenvs.cricket._contest import Contest
from rlenvs.cricket._cricsheet import Match
from rlenvs.cricket._download import read_matches
from rlenvs.cricket._figures import figures_of, results_of
from rlenvs.cricket._fit import fit
from rlenvs.cricket._league import Figures, League
from rlenvs.cricket._simulation import SIDE, Simulated, simulate
from rlenvs.cricket._solver import solve
from rlenvs.cricket._terms import PHASES, PITCHES, T20_OVERS, Floats

TARGETS = {"mean": 5.0, "sd": 6.0, "chases won": 6.0} | dict.fromkeys(PHASES, 0.4)


class Briers(NamedTuple):
    solver: float
    logistic: float


class Comparison(NamedTuple):
    gaps: dict[str, float]
    gaps_by_chance: dict[str, float]
    every_ball: Briers
    first_ball: Briers

    @property
    def misses(self) -> list[str]:
        wide = [name for name, gap in self.gaps.items() if abs(gap) > TARGETS[name]]
        return wide + ["Brier"] * (self.every_ball.solver >= self.every_ball.logistic)


def halves(matches: Sequence[Match], splits: int) -> Iterator[tuple[list[Match], list[Match]]]:
    for split in range(splits):
        order = sorted(matches, key=lambda match: (match.date, match.first_innings))
        if split > 1:
            Random(split).shuffle(order)
        yield order[split % 2 :: 2], order[1 - split % 2 :: 2]


def compare(fitted: Sequence[Match], held_out: Sequence[Match]) -> Comparison:
    league, real = fit(fitted, {}), figures_of(results_of(held_out))
    played = simulate(league, 20_000, seed=0)
    chases = [match for match in held_out if match.chase_won is not None]
    won = np.array([match.chase_won for match in chases], float)
    forecasts, by_target = solver_forecasts(league, played, chases), logistic(fitted, chases)
    balls = [len(each) for each in forecasts]

    def briers(solver: Floats, repeats: list[int] | int) -> Briers:
        results = np.repeat(won, repeats)
        return Briers(
            *(float(np.mean((each - results) ** 2)) for each in (solver, by_target.repeat(repeats)))
        )

    return Comparison(
        gaps(figures_of(played.results), real),
        gaps(league.real, real),
        briers(np.concatenate(forecasts), balls),
        briers(np.array([each[0] for each in forecasts]), 1),
    )


def gaps(found: Figures, real: Figures) -> dict[str, float]:
    def listed(each: Figures) -> Floats:
        whole = [each.first_innings_mean, each.first_innings_sd, each.chase_win_rate]
        return np.array([*whole, *each.run_rates.values()], float)

    apart = (listed(found) - listed(real)) * [1, 1, 100, 1, 1, 1]  # chases won, in points
    return dict(zip(TARGETS, apart.tolist(), strict=True))


def solver_forecasts(league: League, played: Simulated, chases: Sequence[Match]) -> list[Floats]:
    """The chance of a win before each ball, with both sides playing as `cricsheet` does.

    The pitch is not recorded, so each is weighed by how likely it makes the first innings' total.
    """
    contest = Contest(league, SIDE, SIDE, fitted_opponent=True)
    tables = np.array(
        [solve(contest, T20_OVERS, on, bats=True, chase=True, best=False).table for on in PITCHES]
    )
    totals = [played.results.first_innings[played.pitches == at] for at in range(len(PITCHES))]
    means, sds = np.array([(each.mean(), each.std()) for each in totals]).T
    forecasts = []
    for match in chases:
        balls = match.deliveries[match.deliveries["runs_needed"] > 0]
        columns = np.maximum(0, tables.shape[-1] - 1 - balls["runs_needed"])
        by_pitch = tables[:, balls["balls_left"], balls["wickets_lost"], columns]
        forecasts.append(softmax(norm.logpdf(match.first_innings, means, sds)) @ by_pitch)
    return forecasts


def logistic(fitted: Sequence[Match], chases: Sequence[Match]) -> Floats:
    """The chance of a win from the target alone."""
    totals, signs, *_ = results_of([match for match in fitted if match.chase_won is not None])

    def logits(weights: Floats, runs: Floats) -> Floats:
        return np.asarray(weights[0] + weights[1] * (runs - totals.mean()) / totals.std())

    best = minimize(lambda w: -log_expit(signs * logits(w, totals.astype(float))).sum(), [0, 0]).x
    return np.asarray(expit(logits(best, np.array([match.first_innings for match in chases]))))


def row(result: Comparison) -> str:
    shown = [
        f"{gap:+.2f} ({result.gaps_by_chance[name]:+.2f})" for name, gap in result.gaps.items()
    ]
    shown += [f"{a:.3f} v {b:.3f}" for a, b in (result.every_ball, result.first_ball)]
    return "".join(f"{each:>17}" for each in shown) + "".join(
        f"  MISSED {m}" for m in result.misses
    )


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    path, splits, began = Path(sys.argv[1]), int((*sys.argv, "2")[2]), process_time()
    with match_files(path) as files:
        matches, left_out = read_matches(path, files)
    fit(matches, left_out)
    print(f"Read and fitted {len(files)} files in {process_time() - began:.1f} s of CPU.")
    print("".join(f"{name:>17}" for name in (*TARGETS, "Brier, all balls", "first ball")))
    for pair in halves(matches, splits):
        print(row(compare(*pair)), flush=True)


if __name__ == "__main__":
    main()
