"""The levels, and the variations on each that serve as benchmarks."""

from typing import NamedTuple

from rlenvs.sprint._terms import Skill

# A team of N is the first N of these.
ROSTER: tuple[Skill, ...] = (
    *("frontend", "backend", "fullstack", "devops"),
    *("backend", "frontend", "fullstack"),
)


class Level(NamedTuple):
    sprints: int
    developers: int
    tasks: int
    effort: tuple[int, int]  # days
    instructions: int = 0
    talents: tuple[int, ...] = (80, 90, 100, 110, 120)
    slack: tuple[int, ...] = (0, 1)  # days that a deadline may leave to spare
    dependency: float = 0.4  # the chance that a task needs an earlier one, where it can
    # Chances a day: for each developer, for each open task, and for the team.
    absence: float = 0.0
    blocker: float = 0.0
    bug: float = 0.0

    @property
    def is_project(self) -> bool:
        return self.sprints > 1


LEVELS = {
    "sprint_easy": Level(1, 3, 5, (2, 5), talents=(100,)),
    "sprint_medium": Level(1, 4, 8, (2, 4), slack=(0, 1, 1, 2), absence=0.015, blocker=0.005),
    "sprint_hard": Level(1, 5, 12, (2, 5), absence=0.02, blocker=0.005, bug=0.15),
    "project_easy": Level(6, 4, 24, (3, 7), 12, blocker=0.01),
    "project_medium": Level(6, 5, 30, (3, 7), 18, absence=0.01, blocker=0.01),
    "project_hard": Level(6, 7, 37, (3, 7), 25, absence=0.02, blocker=0.01),
}


def packs(level: Level) -> dict[str, dict[str, Level]]:
    """A scenario's name seeds its draw, so each is the same in every episode."""
    return {
        "standard": {f"standard_{number}": level for number in range(1, 9)},
        "stress": {
            "no_slack": level._replace(slack=(0,)),
            "tangled": level._replace(dependency=1.0),
            "uneven_team": level._replace(talents=(70, 130)),
            "flu_season": level._replace(absence=0.08),
        },
    }
