"""Real teams' rosters: who last played for each, and how they compare with the league."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from statistics import fmean

import numpy as np

from rlenvs.cricket._cricsheet import Match, Person
from rlenvs.cricket._effects import FLAIR, SKILL
from rlenvs.cricket._figures import PHASE_OF_OVER
from rlenvs.cricket._rosters import Player, Team
from rlenvs.cricket._tables import off_the_bat
from rlenvs.cricket._terms import PHASES, Ball, BattingStyle, BowlerType, Floats, Ints, Role

_SKILL_SD, _AGGRESSION_SD = 0.15, 0.25  # how far players are expected to differ, before any ball
_SPECIALISTS, _BOWLERS = 4, 6
_DID_NOT_BAT = 10  # stands for the position of one who has never batted
_SPIN_IN_THE_MIDDLE = 0.55  # a bowler with more than this share of balls in the middle overs
_SPIN_STUMPINGS = 0.04  # or with more than this share of wickets stumped


def real_teams(matches: Sequence[Match], expected: Floats) -> tuple[Team, ...]:
    """`expected` has the league's odds by `Ball`, for each delivery of these matches in turn."""
    careers = _Careers(matches, expected)
    mixed = len({match.gender for match in matches}) > 1
    squads: dict[str, dict[str, tuple[date, Person]]] = defaultdict(dict)
    for match in sorted(matches, key=lambda match: match.date):
        for person in match.people:
            team = f"{person.team} Women" if mixed and match.gender == "female" else person.team
            squads[team][person.key] = (match.date, person)

    teams = []
    for name, squad in sorted(squads.items()):
        # The latest to play; of the 12 or 13 that a side may name, those with more matches.
        ranked = sorted(
            ((day, careers.matches[each.key], each.key, each.name) for day, each in squad.values()),
            reverse=True,
        )
        if len(ranked) >= 11:
            teams.append(Team(name, careers.eleven({key: who for *_, key, who in ranked[:11]})))
    return tuple(teams)


class _Careers:
    def __init__(self, matches: Sequence[Match], expected: Floats) -> None:
        people = [person for match in matches for person in match.people]
        self.matches = Counter(person.key for person in people)
        self._row = {key: row for row, key in enumerate(self.matches)}
        self._positions: dict[str, list[int]] = defaultdict(list)
        for person in people:
            if person.position:
                self._positions[person.key].append(person.position)

        balls = np.concatenate([match.deliveries for match in matches])
        rows = np.array([self._row[person.key] for person in people])
        starts = np.cumsum([0] + [len(match.people) for match in matches[:-1]])
        start = np.repeat(starts, [len(match.deliveries) for match in matches])
        legal = (balls["wide"] | balls["no_ball"]) == 0
        batter, bowler = (rows[start + balls[role]][legal] for role in ("batter", "bowler"))
        balls, odds = balls[legal], expected[legal, : Ball.LEG_BYE]
        odds[:, Ball.DOT] += expected[legal, Ball.LEG_BYE]
        odds /= odds.sum(axis=1, keepdims=True)

        faced, bowled = (
            off_the_bat(balls, balls[out]) for out in ("striker_out", "bowlers_wicket")
        )
        self._batting = self._shrunk(
            batter, faced, odds, [SKILL, FLAIR], [_SKILL_SD, _AGGRESSION_SD]
        )
        self._bowling = self._shrunk(bowler, bowled, odds, [-SKILL], [_SKILL_SD])[:, 0]
        middle = PHASE_OF_OVER[balls["over"]] == PHASES.index("middle")
        self._balls, in_middle, wickets, stumped = (
            np.bincount(bowler, weights, len(self._row))
            for weights in (None, middle, balls["bowlers_wicket"], balls["stumped"])
        )
        self._spins = (in_middle > _SPIN_IN_THE_MIDDLE * self._balls) | (
            stumped > _SPIN_STUMPINGS * wickets
        )

    def _shrunk(
        self, who: Ints, outcomes: Ints, odds: Floats, effects: list[Floats], sds: list[float]
    ) -> Floats:
        """By player: how much of each effect the balls show, under a normal prior about 0.

        It is one Newton step from the league's odds, so each ball is judged in its situation.
        """
        effect, count = np.array(effects).T, len(self._row)
        usual = odds @ effect
        surprise = effect[outcomes] - usual
        # The odds count every dismissal, and a player is charged with only some kinds.
        surprise -= surprise.mean(axis=0) if len(surprise) else 0
        spread = (
            np.einsum("no,oi,oj->nij", odds, effect, effect) - usual[:, None] * usual[..., None]
        )
        evidence, weight = np.zeros((count, len(sds))), np.zeros((count, len(sds), len(sds)))
        np.add.at(evidence, who, surprise)
        np.add.at(weight, who, spread)
        weight += np.diag(np.power(sds, -2.0))
        return np.asarray(np.linalg.solve(weight, evidence[..., None])[..., 0])

    def eleven(self, names: dict[str, str]) -> tuple[Player, ...]:
        """In their usual batting order. The six who bowl most for each match are the attack."""
        order = sorted(names, key=lambda key: (fmean(self._positions[key] or [_DID_NOT_BAT]), key))
        attack = sorted(
            order,
            key=lambda key: (self._balls[self._row[key]] / self.matches[key], order.index(key)),
            reverse=True,
        )
        players = []
        for position, key in enumerate(order, 1):
            row, rank = self._row[key], attack.index(key)
            skill, flair = self._batting[row]
            aggression = round(float(np.clip(0.5 + flair, 0, 1)), 2)
            role: Role = "bowler" if rank < _SPECIALISTS else "allrounder"
            kind: BowlerType = "spin" if self._spins[row] else "pace"
            players.append(
                Player(
                    name=names[key],
                    role=role if rank < _BOWLERS else "batter",
                    style=_style(position, aggression),
                    aggression=aggression,
                    bowls=kind if rank < _BOWLERS else None,
                    batting_skill=round(float(skill), 3),
                    bowling_skill=round(float(self._bowling[row]), 3),
                )
            )
        return tuple(players)


def _style(position: int, aggression: float) -> BattingStyle:
    if position > 7:
        return "tailender"
    return "anchor" if aggression < 0.4 else "hitter" if aggression > 0.6 else "stroker"
