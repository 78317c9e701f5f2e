"""Real matches beside simulated ones, for the audit."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from rlenvs.cricket._figures import BAND, figures_of
from rlenvs.cricket._league import Figures, League
from rlenvs.cricket._simulation import simulate
from rlenvs.cricket._terms import T20_OVERS

_MATCHES = 20_000
_SEED = 0  # one that the fit does not use
_FEWEST_CHASES = 10  # in a band, for its win rate to be drawn


@lru_cache(maxsize=1)
def calibration(league: League) -> dict[str, Any]:
    sides = {
        "real": league.real,
        "simulated": figures_of(simulate(league, _MATCHES, _SEED).results),
    }
    seen = [band for each in sides.values() for band in each.totals]
    bands = range(min(seen), max(seen) + 1, BAND)

    def chart(
        x_label: str, x: Sequence[float], line: Callable[[Figures], Sequence[float | None]]
    ) -> dict[str, Any]:
        return {"x_label": x_label, "x": list(x)} | {k: list(line(v)) for k, v in sides.items()}

    def shares(figures: Figures) -> list[float]:
        return [figures.totals.get(band, 0) / figures.matches for band in bands]

    def wins(figures: Figures) -> list[float | None]:
        played = ((figures.chases_won.get(at, 0), figures.chases_lost.get(at, 0)) for at in bands)
        return [
            won / (won + lost) if won + lost >= _FEWEST_CHASES else None for won, lost in played
        ]

    total = (f"first-innings total, in bands of {BAND}", [at + (BAND - 1) / 2 for at in bands])
    return {name: _headline(figures) for name, figures in sides.items()} | {
        "source": league.source,
        "left_out": league.left_out,
        "charts": {
            "Share of first innings": chart(*total, shares),
            "Share of chases won": chart(*total, wins),
            "Runs an over": chart("over", range(1, T20_OVERS + 1), lambda f: f.run_rate_by_over),
        },
    }


def _headline(figures: Figures) -> dict[str, float | None]:
    return {
        "matches": figures.matches,
        "first_innings_mean": figures.first_innings_mean,
        "first_innings_sd": figures.first_innings_sd,
        "chase_win_rate": figures.chase_win_rate,
    } | {f"{phase}_run_rate": rate for phase, rate in figures.run_rates.items()}
