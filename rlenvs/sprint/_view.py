"""The text that the manager is shown."""

from functools import lru_cache

from rlenvs.sprint._board import Board
from rlenvs.sprint._levels import Level
from rlenvs.sprint._terms import DAY, SPRINT_DAYS, Developer, Instruction, Ticket
from rlenvs.sprint._tools import Assign, Reprioritize

_RULES = (
    "You manage a software team, with one call a day. Finish tasks by their due day; P1 is worth "
    "5 and P5 is worth 1. A developer works on one held task a day, highest priority first: at "
    "full speed in their skill, 75% if fullstack, else 50%. A task waits while it is blocked, or "
    "after another."
)
_SPRINT_RULES = " Spread the work evenly."
_PROJECT_RULES = (
    " Follow each instruction by its day. Work tires a developer, more so off skill or holding two "
    "tasks, and idle days restore them. A task unfinished when its sprint ends is debt, and slows "
    "everyone by 2% for good."
)


def rules(level: Level) -> str:
    return _RULES + (_PROJECT_RULES if level.is_project else _SPRINT_RULES)


def observation(board: Board, sprint: int, level: Level) -> str:
    heading = f"Day {board.day}/{SPRINT_DAYS}"
    if level.is_project:
        heading += f", sprint {sprint + 1}/{level.sprints}, debt {board.debt}"
    return "\n".join(
        [
            heading,
            *(_developer(board, dev) for dev in board.team.values()),
            *([_ticket(board, each) for each in board.tickets.values()] or ["No open tasks."]),
            *map(_instruction, board.instructions),
        ]
    )


def _developer(board: Board, dev: Developer) -> str:
    """The skill comes first, so that a model can go from a task's skill to the name after it."""
    wear = f"tired {dev.fatigue}" if board.tiring else f"worked {dev.days_worked}"
    away = f", back on day {dev.back_on}" if dev.back_on > board.day else ""
    load = f"holds {dev.load}/{dev.capacity}"
    return f"{dev.skill} {dev.id} {board.productivity(dev)}% {load} {wear}{away}"


def _ticket(board: Board, ticket: Ticket) -> str:
    after = f" after {ticket.after}" if ticket.after in board.tickets else ""
    holder = f" with {ticket.holder}" if ticket.holder else ""
    terms = _terms(ticket.priority, ticket.original_priority, ticket.left, ticket.deadline)
    return f"{ticket.id} {ticket.skill} {terms}{after}: {ticket.status}{holder}"


@lru_cache(maxsize=8192)
def _terms(priority: int, original_priority: int, left: int, deadline: int) -> str:
    worth = "" if priority == original_priority else f" (worth P{original_priority})"
    return f"P{priority}{worth} {left / DAY:g}d due {deadline}"


def _instruction(instruction: Instruction) -> str:
    match call := instruction.call:
        case Assign():
            wish = f"give {call.task_id} to {call.dev_id}"
        case Reprioritize():
            wish = f"make {call.task_id} P{call.new_priority}"
        case _:
            wish = f"unblock {call.task_id}"
    return f"Instruction: {wish} by day {instruction.due}."


def outcome(ticket: Ticket) -> str:
    if ticket.status == "missed":
        return f"{ticket.id} is missed."
    return f"{ticket.id} is done {'on time' if ticket.on_time else 'late'}."
