"""From real matches to a `League`: a table, the tendencies behind it, and odds that give it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rlenvs.cricket import _opponent
from rlenvs.cricket._cricsheet import Match
from rlenvs.cricket._effects import SCORING
from rlenvs.cricket._figures import figures_of, results_of
from rlenvs.cricket._league import CELL_NAMES, CELL_SHAPE, Cell, Figures, League, cell_indices
from rlenvs.cricket._simulation import BOWLER_SHARES, MATCHUP_SHAPE, Simulated, simulate, usual_odds
from rlenvs.cricket._squads import real_teams
from rlenvs.cricket._tables import count_outcomes, smooth
from rlenvs.cricket._terms import PHASES, PITCHES, Ball, Floats

CREDIT = "Ball-by-ball data: Cricsheet (https://cricsheet.org)"
_ROUNDS = (2000, 4000, 4000, 6000, 16_000)  # of simulated matches
_WIDEST_SPREAD, _LARGEST_TILT = 1.0, 0.5
# Roughly what a unit of SCORING does: to a total, as a share of it, and to the chases won.
_RUNS_A_TILT, _WINS_A_TILT = 0.6, 2.0
_RUNS_A_SPREAD = 0.4  # less, as the cells that an easy pitch leads to are scaled back
# A few hundred results leave the win rate unsure by some points, so it is drawn towards a half.
_EVEN_MATCHES, _MOST_DRAWN = 150, 0.03


def fit(matches: Sequence[Match], left_out: Mapping[str, int]) -> League:
    results = results_of(matches)
    runs_a_ball = max(
        0.1, round(results.runs_by_over.sum() / max(1, results.balls_by_over.sum()), 4)
    )
    balls = np.concatenate([match.deliveries for match in matches])
    left, lost, needed = (
        balls[name].astype(int) for name in ("balls_left", "wickets_lost", "runs_needed")
    )
    places = cell_indices(left, lost, needed, runs_a_ball)
    counts = count_outcomes(balls, places)
    table = smooth(counts)
    choices = [match.chose_to_bat for match in matches]
    league = League(
        format=1,
        source=CREDIT,
        left_out=dict(sorted(left_out.items())),
        real=figures_of(results),
        runs_a_ball=float(runs_a_ball),
        bats_first=round((choices.count(True) + 1) / (len(choices) - choices.count(None) + 2), 4),
        pitch_spread=0.0,
        cells=_with_intents(table, counts.sum(axis=1)),
        teams=real_teams(matches, table[places]),
    )
    return _calibrated(league)


def _likely_matchups() -> Floats:
    """By cell and MATCHUP_SHAPE: the batters who are due at each number of wickets."""
    weights = np.zeros((*CELL_SHAPE, *MATCHUP_SHAPE))
    for band in range(CELL_SHAPE[1]):
        weights[:, band, :, :, 2 * band : 2 * band + 3] = BOWLER_SHARES / 3 / len(PITCHES)
    return weights.reshape(-1, *MATCHUP_SHAPE)


def _with_intents(table: Floats, deliveries: Floats) -> tuple[Cell, ...]:
    """The data has no shots. A cell's intent is the one that best explains its outcomes.

    The scale is set by taking each phase as a whole to be played at the heuristic's usual intent.
    """
    cells, likely = [], _likely_matchups()
    for phase, places in zip(PHASES, np.arange(len(table)).reshape(len(PHASES), -1), strict=True):
        share = deliveries[places] + 1e-9
        share /= share.sum()
        whole = Cell(phase, 0, (), _opponent.USUAL_INTENT[phase], (1.0,) * 7, 0.05, 0.02, 0.1)
        whole = _scaled(whole, share @ table[places], np.tensordot(share, likely[places], 1), 0, 20)
        tried = [replace(whole, intent=intent) for intent in range(len(_opponent.SHOT_ODDS))]
        odds = np.array([usual_odds(each, 0) for each in tried])
        for place in places:
            implied = np.einsum("pab,ipabo->io", likely[place], odds)
            best = tried[int((np.log(implied) @ table[place]).argmax())]
            seen, outcomes = round(deliveries[place]), tuple(map(_tidy, table[place]))
            cells.append(replace(best, name=CELL_NAMES[place], deliveries=seen, outcomes=outcomes))
    return tuple(cells)


def _scaled(cell: Cell, wanted: Floats, matchups: Floats, spread: float, steps: int) -> Cell:
    """Iterative proportional fitting: usual play, over these matchups, comes to `wanted`."""

    def parts(odds: Floats) -> tuple[Floats, float]:
        off_the_bat = odds[: Ball.LEG_BYE].copy()
        off_the_bat[Ball.DOT] += odds[Ball.LEG_BYE]
        return off_the_bat, odds[Ball.WIDE :].sum()

    aim, rebowled = parts(wanted / wanted.sum())
    leg_bye = wanted[Ball.LEG_BYE] / (wanted[Ball.DOT] + wanted[Ball.LEG_BYE])
    no_ball = wanted[Ball.NO_BALL] / wanted[Ball.WIDE :].sum()
    cell = replace(cell, leg_bye=_tidy(leg_bye), no_ball=_tidy(no_ball))
    for _ in range(steps):
        odds = np.tensordot(matchups / matchups.sum(), usual_odds(cell, spread), 3)
        found, found_rebowled = parts(odds)
        scale = cell.scale * aim / found
        rebowl = _tidy(cell.rebowl * rebowled / found_rebowled)
        cell = replace(cell, scale=tuple(map(_tidy, scale / scale[Ball.DOT])), rebowl=rebowl)
    return cell


def _calibrated(league: League) -> League:
    """Scale each cell over the pitches and players that reach it in simulated matches.

    Balls are not independent, so three more numbers are set from whole matches: the spread of the
    pitches, by the totals' variance, and a small tilt of each innings, by their mean and the wins.
    """
    likely = matchups = _likely_matchups()
    real, spread, tilts = league.real, 0.0, np.zeros(2)
    chasing = np.indices(CELL_SHAPE)[2].ravel() > 0
    for turn in range(len(_ROUNDS) + 1):
        tables = [cell.outcomes for cell in league.cells] * np.exp(
            np.outer(tilts[chasing.astype(int)], np.pad(SCORING, (0, len(Ball) - len(SCORING))))
        )
        cells = zip(league.cells, tables, matchups, strict=True)
        scaled = tuple(
            _scaled(*each, spread, steps=1 if 0 < turn < len(_ROUNDS) else 3) for each in cells
        )
        league = replace(league, cells=scaled, pitch_spread=spread)
        if turn == len(_ROUNDS):
            break
        played = simulate(league, _ROUNDS[turn], seed=1 + turn)
        matchups, found = played.deliveries + 10 * likely, figures_of(played.results)
        spread = _tidy(np.clip(spread + _wider_by(real, played), 0, _WIDEST_SPREAD))
        if turn:  # the first round's matchups were a guess
            tilts = np.clip(tilts + _tilt_by(real, found), -_LARGEST_TILT, _LARGEST_TILT)
    return league


def _wider_by(real: Figures, played: Simulated) -> float:
    totals = played.results.first_innings
    between = np.var([totals[played.pitches == pitch].mean() for pitch in range(len(PITCHES))])
    wanted = max(0.0, (real.first_innings_sd or 0.0) ** 2 - (totals.var() - between))
    return float((wanted**0.5 - between**0.5) / (_RUNS_A_SPREAD * max(1.0, totals.mean())))


def _tilt_by(real: Figures, found: Figures) -> Floats:
    """Both innings move with the mean. The chase also moves with the wins."""
    both = np.log((real.first_innings_mean + 1) / (found.first_innings_mean + 1)) / _RUNS_A_TILT
    if real.chase_win_rate is None or found.chase_win_rate is None:
        return np.array([both, both])
    drawn = (0.5 - real.chase_win_rate) * _EVEN_MATCHES / (real.matches + _EVEN_MATCHES)
    wanted = real.chase_win_rate + np.clip(drawn, -_MOST_DRAWN, _MOST_DRAWN)
    return np.array([both, both + (wanted - found.chase_win_rate) / _WINS_A_TILT])


def _tidy(number: float) -> float:
    """Five figures: enough, and a fit in memory is then the same as one read from its file."""
    return float(f"{number:.5g}")
