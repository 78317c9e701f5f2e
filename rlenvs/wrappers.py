"""Wrappers that turn an environment into a bounded conversation.

They nest as `History(TurnLimit(ParseReplies(env)))`.
"""

from copy import copy
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Protocol, Self, TypedDict, runtime_checkable

from pydantic import NonNegativeInt, PositiveInt, validate_call

from rlenvs._actions import Action, Option, describe
from rlenvs._env import Components, Env, Task
from rlenvs._errors import CHECKED
from rlenvs._parsing import Fault, Rejection, parse

__all__ = ["Dialogue", "Ending", "History", "Message", "Outcome", "ParseReplies", "TurnLimit"]

_VALIDITY = {
    Fault.UNPARSEABLE: 0.0,
    Fault.UNKNOWN_TOOL: 0.3,
    Fault.BAD_ARGUMENTS: 0.6,
    Fault.UNAVAILABLE: 0.8,
}
_BRIEF_CHARS, _RAMBLING_CHARS = 400, 2400


class Message(TypedDict):
    role: str
    content: str


class Ending(StrEnum):
    FINISHED = "finished"
    TURN_LIMIT = "turn_limit"  # the environment's own limit: terminal
    CUT_OFF = "cut_off"  # stopped by the trainer: the future still has value


@dataclass(frozen=True)
class Outcome:
    """What came of one reply."""

    components: Components
    commentary: str
    tool: str | None = None  # None if the reply was rejected
    fault: str | None = None
    ending: Ending | None = None


@runtime_checkable
class Dialogue(Protocol):
    @property
    def env(self) -> Env: ...
    def reset(self, task: Task) -> None: ...
    def messages(self) -> list[Message]: ...
    def step(self, reply: str) -> Outcome: ...
    def fork(self, chance: int | None = None) -> Self: ...


class ParseReplies:
    """Plays a reply that is a legal call. Any other is explained, and the state stays as it was."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def reset(self, task: Task) -> None:
        self._observation = self.env.reset(task)
        self._complaint = ""
        self._system = f"{self.env.instructions}\n{_tool_list(tuple(self.env.actions))}".strip()

    def messages(self) -> list[Message]:
        return [
            {"role": "system", "content": self._system},
            {"role": "user", "content": self._complaint + self._observation},
        ]

    def step(self, reply: str) -> Outcome:
        action = parse(reply, self.env.actions, self.env.options())
        brevity = (_RAMBLING_CHARS - len(reply)) / (_RAMBLING_CHARS - _BRIEF_CHARS)
        form = {"invalid": 0.0, "validity": 1.0, "brevity": min(1.0, max(0.0, brevity))}
        if isinstance(action, Rejection):
            self._complaint = f"Your reply was rejected: {action.reason}.\n"
            form |= {"invalid": 1.0, "validity": _VALIDITY[action.fault]}
            return Outcome(form, self._complaint.strip(), fault=action.fault.value)
        step = self.env.step(action)
        self._observation, self._complaint = step.observation, ""
        ending = Ending.FINISHED if step.done else None
        return Outcome(form | step.components, step.commentary, action.tool, ending=ending)

    def fork(self, chance: int | None = None) -> Self:
        twin = copy(self)
        twin.env = self.env.fork(chance)
        return twin


@cache
def _tool_list(actions: tuple[type[Action], ...]) -> str:
    tools = "\n".join(describe(Option(action)) for action in actions)
    return f'Reply with one JSON call, {{"tool":NAME,ARGUMENT:VALUE}}. Tools:\n{tools}'


class _Wrapper:
    """Passes everything on. A subclass keeps only immutable state, so a shallow copy forks it."""

    _inner: Dialogue

    @property
    def env(self) -> Env:
        return self._inner.env

    def messages(self) -> list[Message]:
        return self._inner.messages()

    def fork(self, chance: int | None = None) -> Self:
        twin = copy(self)
        twin._inner = self._inner.fork(chance)
        return twin


class TurnLimit(_Wrapper):
    """Ends the episode after `turns` replies, legal or not; None is the environment's own limit."""

    @validate_call(config=CHECKED)
    def __init__(self, inner: Dialogue, turns: PositiveInt | None) -> None:
        self._inner, self._turns = inner, turns

    def reset(self, task: Task) -> None:
        self._inner.reset(task)
        self._left = self._turns or self.env.turn_limit

    def step(self, reply: str) -> Outcome:
        outcome = self._inner.step(reply)
        self._left -= 1
        if outcome.ending or self._left > 0:
            return outcome
        components = dict(outcome.components)
        for name, owed in self.env.time_up().items():
            components[name] = components.get(name, 0.0) + owed
        commentary = f"{outcome.commentary} The turn limit is reached.".strip()
        return replace(
            outcome, components=components, commentary=commentary, ending=Ending.TURN_LIMIT
        )


class History(_Wrapper):
    """Shows the last `turns` exchanges before the present observation; None shows them all."""

    @validate_call(config=CHECKED)
    def __init__(self, inner: Dialogue, turns: NonNegativeInt | None) -> None:
        self._inner, self._turns = inner, turns

    def reset(self, task: Task) -> None:
        self._inner.reset(task)
        self._past: tuple[Message, ...] = ()

    def messages(self) -> list[Message]:
        *before, present = self._inner.messages()
        return [*before, *self._past, present]

    def step(self, reply: str) -> Outcome:
        if self._turns != 0:
            self._past += (self._inner.messages()[-1], {"role": "assistant", "content": reply})
        if self._turns:
            self._past = self._past[-2 * self._turns :]
        return self._inner.step(reply)
