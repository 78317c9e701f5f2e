"""What a morning brings by chance. No call can change which draws are made."""

from collections.abc import Sequence
from random import Random

from rlenvs.sprint._board import Board
from rlenvs.sprint._levels import Level
from rlenvs.sprint._terms import DAY, SPECIALTIES, SPRINT_DAYS, Ticket
from rlenvs.sprint._tools import HIGHEST

_LONGEST_ABSENCE = 3  # days
_BUG_DAYS = 2  # from its arrival to its deadline


def spring(
    board: Board, planned: Sequence[Ticket], level: Level, rate: float, luck: int
) -> list[str]:
    """Change the board, and say what happened. `planned` is all the sprint's tasks, open or not."""
    rng, news = Random(luck), []
    for dev in board.team.values():
        if rng.random() < rate * level.absence and dev.back_on <= board.day:
            dev.back_on = board.day + rng.randint(1, _LONGEST_ABSENCE)
            news.append(f"{dev.id} is off sick.")
    for ticket in planned:
        if rng.random() < rate * level.blocker and (hit := board.tickets.get(ticket.id)):
            hit.blocked = True
            news.append(f"{ticket.id} is blocked.")
    if rng.random() < rate * level.bug and board.day + _BUG_DAYS <= SPRINT_DAYS:
        bug = _bug(board.day, rng)
        board.add([bug])
        board.unplanned += bug.weight
        news.append(f"Urgent bug {bug.id} arrives.")
    return news


def _bug(day: int, rng: Random) -> Ticket:
    skill, effort = rng.choice(SPECIALTIES), DAY * rng.randint(1, 2)
    return Ticket(f"B{day}", skill, effort, day + _BUG_DAYS, HIGHEST, HIGHEST)
