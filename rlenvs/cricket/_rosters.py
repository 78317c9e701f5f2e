"""Four fictional sides, each in batting order."""

from dataclasses import dataclass, replace
from functools import cached_property

from rlenvs.cricket._terms import BattingStyle, BowlerType, Role


@dataclass(frozen=True, eq=False)
class Player:
    name: str
    role: Role
    style: BattingStyle
    aggression: float  # 0 to 1: more boundaries, and more dismissals
    bowls: BowlerType | None = None
    batting_skill: float = 0.0  # only its difference from the bowler's skill counts
    bowling_skill: float = 0.0


@dataclass(frozen=True, eq=False)
class Team:
    name: str
    players: tuple[Player, ...]

    @cached_property
    def attack(self) -> tuple[Player, ...]:
        """The six who bowl, specialists first. With a sixth, the quotas never leave a dead end."""
        bowlers = [player for player in reversed(self.players) if player.bowls]
        return tuple(sorted(bowlers, key=lambda player: player.role != "bowler"))


def _side(name: str, skill: float, *players: Player) -> Team:
    return Team(
        name, tuple(replace(player, batting_skill=skill, bowling_skill=skill) for player in players)
    )


# Good captaincy compounds: between equal sides, a fair captain would never lose a long match.
# So the default side is the underdog.
_SIDES = (
    _side(
        "herons",
        0.0,
        Player("Ashby", "batter", "stroker", 0.5),
        Player("Birkett", "keeper", "hitter", 0.7),
        Player("Corwin", "batter", "anchor", 0.3),
        Player("Dacre", "batter", "stroker", 0.6),
        Player("Ellery", "batter", "hitter", 0.8),
        Player("Fenwick", "allrounder", "stroker", 0.5, "spin"),
        Player("Garrow", "allrounder", "hitter", 0.7, "pace"),
        Player("Haldane", "bowler", "tailender", 0.6, "spin"),
        Player("Ingram", "bowler", "tailender", 0.5, "pace"),
        Player("Jessop", "bowler", "tailender", 0.4, "spin"),
        Player("Kemble", "bowler", "tailender", 0.3, "pace"),
    ),
    _side(
        "jackals",
        0.3,
        Player("Lorne", "batter", "hitter", 0.7),
        Player("Marwood", "batter", "anchor", 0.4),
        Player("Norrell", "keeper", "stroker", 0.5),
        Player("Oakes", "batter", "anchor", 0.4),
        Player("Penhale", "batter", "hitter", 0.9),
        Player("Quill", "allrounder", "hitter", 0.6, "pace"),
        Player("Rudge", "allrounder", "stroker", 0.5, "spin"),
        Player("Selwyn", "bowler", "tailender", 0.7, "pace"),
        Player("Tarrant", "bowler", "tailender", 0.4, "pace"),
        Player("Upton", "bowler", "tailender", 0.5, "spin"),
        Player("Vane", "bowler", "tailender", 0.2, "pace"),
    ),
    _side(
        "otters",
        0.0,
        Player("Adair", "batter", "anchor", 0.3),
        Player("Brandt", "batter", "stroker", 0.4),
        Player("Calloway", "batter", "anchor", 0.4),
        Player("Devane", "keeper", "stroker", 0.5),
        Player("Esposa", "batter", "hitter", 0.7),
        Player("Farrant", "allrounder", "anchor", 0.4, "pace"),
        Player("Gault", "allrounder", "stroker", 0.6, "spin"),
        Player("Hollis", "bowler", "tailender", 0.5, "spin"),
        Player("Ibbot", "bowler", "tailender", 0.4, "spin"),
        Player("Joyner", "bowler", "tailender", 0.3, "pace"),
        Player("Kestle", "bowler", "tailender", 0.3, "spin"),
    ),
    _side(
        "vipers",
        0.3,
        Player("Lisle", "keeper", "hitter", 0.9),
        Player("Mercer", "batter", "hitter", 0.8),
        Player("Nyland", "batter", "stroker", 0.6),
        Player("Orrin", "batter", "anchor", 0.5),
        Player("Pryce", "batter", "hitter", 0.8),
        Player("Quayle", "allrounder", "hitter", 0.8, "spin"),
        Player("Rourke", "allrounder", "stroker", 0.7, "pace"),
        Player("Strand", "bowler", "tailender", 0.8, "pace"),
        Player("Thorne", "bowler", "tailender", 0.6, "spin"),
        Player("Usher", "bowler", "tailender", 0.5, "pace"),
        Player("Voss", "bowler", "tailender", 0.4, "pace"),
    ),
)
TEAMS = {team.name: team for team in _SIDES}
