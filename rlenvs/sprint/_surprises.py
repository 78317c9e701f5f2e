"""What a morning brings by chance. Each draw is keyed by the day and by whom it befalls."""

from random import Random

from rlenvs._chance import derive_seed, uniform
from rlenvs.sprint._board import Board
from rlenvs.sprint._levels import Level
from rlenvs.sprint._terms import DAY, SPECIALTIES, SPRINT_DAYS, Ticket
from rlenvs.sprint._tools import HIGHEST

_LONGEST_ABSENCE = 3  # days


def spring(board: Board, level: Level, luck: int, rate: float) -> list[str]:
    """Change the board, and say what happened. `luck` is this morning's own."""
    news = []
    for dev in board.team.values() if level.absence else ():
        if dev.back_on <= board.day and uniform(luck, dev.id) < rate * level.absence:
            dev.back_on = board.day + 1 + derive_seed(luck, dev.id, "days") % _LONGEST_ABSENCE
            news.append(f"{dev.id} is off sick.")
    for ticket in board.tickets.values() if level.blocker else ():
        if not ticket.blocked and uniform(luck, ticket.id) < rate * level.blocker:
            ticket.blocked = True
            news.append(f"{ticket.id} is blocked.")
    if level.bug and board.day <= SPRINT_DAYS - 2 and uniform(luck, "bug") < rate * level.bug:
        bug = _bug(board.day, Random(luck))
        board.add([bug])
        news.append(f"Urgent bug {bug.id} arrives.")
    return news


def _bug(day: int, rng: Random) -> Ticket:
    skill, effort = rng.choice(SPECIALTIES), DAY * rng.randint(1, 2)
    return Ticket(f"B{day}", skill, effort, day + 2, HIGHEST, HIGHEST, is_bug=True)
