"""Who plays whom, in which league, and how the opponent is expected to play."""

from typing import NamedTuple

from rlenvs.cricket import _opponent
from rlenvs.cricket._league import League
from rlenvs.cricket._rosters import Team
from rlenvs.cricket._terms import Situation


class Contest(NamedTuple):
    league: League
    own: Team
    rival: Team
    fitted_opponent: bool = False  # the league's tendencies, in place of the heuristic's

    @property
    def rival_bats_first(self) -> float:
        """The chance that it chooses to, on winning the toss."""
        return self.league.bats_first if self.fitted_opponent else 0.0

    def intent(self, situation: Situation) -> int:
        return intent_in(self.league, self.fitted_opponent, situation)


def intent_in(league: League, fitted: bool, situation: Situation) -> int:
    """How hard the opponent bats here, or expects the captain to when it sets the field."""
    return league.cell(situation).intent if fitted else _opponent.intent(situation)
