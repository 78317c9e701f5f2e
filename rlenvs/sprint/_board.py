"""The laws: what may be called, what a call does, and how a day's work goes. No chance here."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from rlenvs._actions import Action, Option
from rlenvs.sprint._terms import DAY, OFF_SKILL, SPRINT_DAYS, Developer, Instruction, Ticket
from rlenvs.sprint._tools import Assign, Reassign, Reprioritize, Skip, Unblock

HANDOVER = DAY // 2
DEBT_COST = 2  # percent of everyone's productivity, for each missed task

# Points of productivity a day. A day is a strain off skill, or with a second task in hand.
WORK_FATIGUE, STRAIN_FATIGUE, RECOVERY, MOST_FATIGUE = 3, 8, 5, 60


@dataclass(slots=True)
class Board:
    """The present state. It knows nothing of what is to come."""

    team: dict[str, Developer]
    tiring: bool
    day: int = 1
    tickets: dict[str, Ticket] = field(default_factory=dict)  # open, the soonest due first
    instructions: tuple[Instruction, ...] = ()  # open
    closed: tuple[Ticket, ...] = ()
    followed: int = 0
    debt: int = 0

    @classmethod
    def of(cls, team: Iterable[Developer], *, tiring: bool) -> Self:
        return cls({dev.id: replace(dev) for dev in team}, tiring)

    def copy(self) -> Self:
        return replace(
            self,
            team={name: replace(dev) for name, dev in self.team.items()},
            tickets={name: replace(ticket) for name, ticket in self.tickets.items()},
        )

    def productivity(self, dev: Developer) -> int:
        return (dev.talent - dev.fatigue) * (100 - DEBT_COST * self.debt) // 100

    def speed(self, dev: Developer, ticket: Ticket) -> int:
        return self.productivity(dev) * dev.fit(ticket.skill) // 100

    def held(self, dev: Developer) -> list[Ticket]:
        return [ticket for ticket in self.tickets.values() if ticket.holder == dev.id]

    def with_room(self) -> list[Developer]:
        holders = [ticket.holder for ticket in self.tickets.values()]
        return [dev for dev in self.team.values() if holders.count(dev.id) < dev.capacity]

    def workable(self, ticket: Ticket) -> bool:
        return not ticket.blocked and ticket.after not in self.tickets

    def agenda(self) -> dict[str, Ticket]:
        """What each developer will work on today: the highest priority, then the soonest due."""
        agenda: dict[str, Ticket] = {}
        for ticket in self.tickets.values():
            holder = ticket.holder
            if holder and self.workable(ticket) and self.team[holder].back_on <= self.day:
                rival = agenda.setdefault(holder, ticket)
                if ticket.priority < rival.priority:
                    agenda[holder] = ticket
        return agenda

    def options(self) -> list[Option]:
        tickets, room = self.tickets.values(), [dev.id for dev in self.with_room()]
        backlog = [ticket.id for ticket in tickets if not ticket.holder]
        blocked = [ticket.id for ticket in tickets if ticket.blocked]
        options = [Option(Assign, task_id=backlog, dev_id=room)]
        for dev in self.team.values():
            if held := [ticket.id for ticket in self.held(dev)]:
                others = [other for other in room if other != dev.id]
                options.append(Option(Reassign, task_id=held, dev_id=others))
        options += [
            Option(Reprioritize, task_id=list(self.tickets)),
            Option(Unblock, task_id=blocked),
            Option(Skip),
        ]
        return [option for option in options if all(option.allowed.values())]

    def open_sprint(self, tickets: Iterable[Ticket]) -> None:
        self.day = 1
        self.add(replace(ticket) for ticket in tickets)
        for dev in self.team.values():
            dev.back_on = max(0, dev.back_on - SPRINT_DAYS)

    def add(self, tickets: Iterable[Ticket]) -> None:
        by_deadline = sorted([*self.tickets.values(), *tickets], key=lambda each: each.deadline)
        self.tickets = {ticket.id: ticket for ticket in by_deadline}

    def release(self, instruction: Instruction) -> None:
        self.instructions += (instruction,)
        if isinstance(instruction.call, Unblock):
            self.tickets[instruction.call.task_id].blocked = True

    def play(self, action: Action) -> None:
        """A legal call, and then the day's work."""
        self._carry_out(action)
        self._work()
        if self.day == SPRINT_DAYS:
            self.debt += len(self.tickets)
            self._close(list(self.tickets.values()))
        self.day += 1
        self.instructions = tuple(
            each
            for each in self.instructions
            if each.due >= self.day and each.call.task_id in self.tickets
        )

    def _carry_out(self, action: Action) -> None:
        match action:
            case Skip():
                return
            case Assign():
                self.tickets[action.task_id].holder = action.dev_id
            case Reassign():
                self.tickets[action.task_id].holder = action.dev_id
                self.tickets[action.task_id].left += HANDOVER
            case Reprioritize():
                self.tickets[action.task_id].priority = action.new_priority
            case Unblock():
                self.tickets[action.task_id].blocked = False
        waiting = tuple(each for each in self.instructions if not each.carried_out_by(action))
        self.followed += len(self.instructions) - len(waiting)
        self.instructions = waiting

    def _work(self) -> None:
        agenda = self.agenda()
        for dev in self.team.values():
            if ticket := agenda.get(dev.id):
                ticket.left = max(0, ticket.left - self.speed(dev, ticket))
                dev.days_worked += 1
                if self.tiring:
                    strained = dev.fit(ticket.skill) == OFF_SKILL or len(self.held(dev)) > 1
                    added = STRAIN_FATIGUE if strained else WORK_FATIGUE
                    dev.fatigue = min(MOST_FATIGUE, dev.fatigue + added)
            elif dev.fatigue:
                dev.fatigue = max(0, dev.fatigue - RECOVERY)
        self._close([ticket for ticket in agenda.values() if not ticket.left])

    def _close(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            ticket.closed_on = self.day
            self.closed += (self.tickets.pop(ticket.id),)
