"""The laws: what a ball does to the scoreboard, the batters and the bowlers."""

from math import ceil
from typing import NamedTuple, Self

from rlenvs.cricket._rosters import Player, Team
from rlenvs.cricket._terms import RUNS, Ball, Phase, Situation, phase_of, wickets_allowed

REGULAR_BOWLERS = 5
_BATTERS_PADDED_UP = 4


class Innings(NamedTuple):
    """Immutable, so that forks can share it."""

    batting: Team
    bowling: Team
    overs: int
    target: int | None
    runs: int
    wickets: int
    balls: int  # legal ones
    striker: Player
    non_striker: Player
    waiting: tuple[Player, ...]
    bowlers: tuple[Player, ...]  # one for each over begun
    rebowls: int = 0  # wides and no-balls since the last legal ball

    @classmethod
    def open(
        cls,
        batting: Team,
        bowling: Team,
        overs: int,
        target: int | None = None,
        runs: int = 0,
        wickets: int = 0,
        balls: int = 0,
    ) -> Self:
        striker, non_striker, *waiting = batting.players[wickets:]
        bowlers = tuple(usual_bowler(bowling, over) for over in range(balls // 6 + 1))
        board = (overs, target, runs, wickets, balls)
        return cls(batting, bowling, *board, striker, non_striker, tuple(waiting), bowlers)

    @property
    def bowler(self) -> Player:
        return self.bowlers[-1]

    @property
    def balls_left(self) -> int:
        return 6 * self.overs - self.balls

    @property
    def wickets_left(self) -> int:
        return wickets_allowed(self.overs) - self.wickets

    @property
    def runs_needed(self) -> int | None:
        return None if self.target is None else self.target - self.runs

    @property
    def phase(self) -> Phase:
        return phase_of(self.balls // 6, self.overs)

    @property
    def situation(self) -> Situation:
        return Situation(
            self.phase, self.balls_left, self.wickets_left, self.runs_needed, self.overs
        )

    @property
    def closed(self) -> bool:
        chased = self.target is not None and self.runs >= self.target
        return chased or self.balls_left == 0 or self.wickets_left == 0

    def spare_batters(self) -> tuple[Player, ...]:
        """Who may be promoted to come in next, if a wicket would bring anyone in."""
        return self.waiting[1:_BATTERS_PADDED_UP] if self.wickets_left > 1 else ()

    def spare_bowlers(self) -> list[Player]:
        """Who may take over from the bowler, which is only before the over's first delivery."""
        if self.balls % 6 or self.rebowls:
            return []
        return [each for each in self._eligible(self.bowlers[:-1]) if each != self.bowler]

    def with_next_batter(self, name: str) -> Self:
        order = sorted(self.waiting, key=lambda player: player.name != name)
        return self._replace(waiting=tuple(order))

    def with_bowler(self, name: str) -> Self:
        chosen = next(player for player in self.bowling.attack if player.name == name)
        return self._replace(bowlers=(*self.bowlers[:-1], chosen))

    def after(self, ball: Ball) -> Self:
        runs = self.runs + RUNS[ball]
        if ball >= Ball.WIDE:
            return self._replace(runs=runs, rebowls=self.rebowls + 1)
        striker, non_striker, waiting = self.striker, self.non_striker, self.waiting
        if ball is Ball.WICKET and self.wickets_left > 1:
            striker, waiting = waiting[0], waiting[1:]
        over_ends = self.balls % 6 == 5
        if (RUNS[ball] % 2 == 1) != over_ends:
            striker, non_striker = non_striker, striker
        following = self._replace(
            runs=runs,
            wickets=self.wickets + (ball is Ball.WICKET),
            balls=self.balls + 1,
            striker=striker,
            non_striker=non_striker,
            waiting=waiting,
            rebowls=0,
        )
        if not over_ends or following.closed:
            return following
        usual, eligible = (
            usual_bowler(self.bowling, len(self.bowlers)),
            self._eligible(self.bowlers),
        )
        bowler = usual if usual in eligible else eligible[0]
        return following._replace(bowlers=(*self.bowlers, bowler))

    def _eligible(self, earlier: tuple[Player, ...]) -> list[Player]:
        quota = ceil(self.overs / REGULAR_BOWLERS)
        return [
            player
            for player in self.bowling.attack
            if earlier.count(player) < quota and player not in earlier[-1:]
        ]


def usual_bowler(team: Team, over: int) -> Player:
    """Unless the captain says otherwise, five bowlers take turns."""
    return team.attack[over % REGULAR_BOWLERS]
