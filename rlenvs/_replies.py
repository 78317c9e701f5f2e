"""The innermost wrapper: a reply is one JSON call."""

from copy import copy
from functools import cache
from random import Random
from typing import Self

from rlenvs._actions import Action, Option, call_grammar, describe, render
from rlenvs._dialogue import Ending, Message, Outcome
from rlenvs._env import Components, Env, Policy, Task
from rlenvs._parsing import Fault, Rejection, parse

_VALIDITY = {
    Fault.UNPARSEABLE: 0.0,
    Fault.UNKNOWN_TOOL: 0.3,
    Fault.BAD_ARGUMENTS: 0.6,
    Fault.UNAVAILABLE: 0.8,
}
_BRIEF_CHARS, _RAMBLING_CHARS = 400, 2400


class ParseReplies:
    """Plays a reply that is a legal call. Any other is explained, and the state stays as it was."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def reset(self, task: Task) -> None:
        self._observation = self.env.reset(task)
        self._complaint = ""
        self._system = f"{self.env.instructions}\n{self._how_to_reply()}".strip()

    def messages(self) -> list[Message]:
        return [
            {"role": "system", "content": self._system},
            {"role": "user", "content": self._complaint + self._observation},
        ]

    def step(self, reply: str) -> Outcome:
        action = self._read(reply)
        form = judge_form(reply, [action])
        if isinstance(action, Rejection):
            self._complaint = f"Your reply was rejected: {action.reason}.\n"
            return Outcome(form, self._complaint.strip(), fault=action.fault.value)
        step = self.env.step(action)
        self._observation, self._complaint = step.observation, ""
        ending = Ending.FINISHED if step.done else None
        return Outcome(form | step.components, step.commentary, (action.tool,), ending=ending)

    def grammar(self) -> str:
        return call_grammar(self.env.options())

    def reply_by(self, policy: Policy, rng: Random) -> str:
        return render(policy(self.env, rng))

    def fork(self, chance: int | None = None) -> Self:
        twin = copy(self)
        twin.env = self.env.fork(chance)
        return twin

    def _how_to_reply(self) -> str:
        tools = tool_list(tuple(self.env.actions))
        return f'Reply with one JSON call, {{"tool":NAME,ARGUMENT:VALUE}}. Tools:\n{tools}'

    def _read(self, reply: str) -> Action | Rejection:
        return parse(reply, self.env.actions, self.env.options())


@cache
def tool_list(actions: tuple[type[Action], ...]) -> str:
    return "\n".join(describe(Option(action)) for action in actions)


def judge_form(reply: str, calls: list[Action | Rejection]) -> Components:
    """The components that every environment has."""
    grades = [_VALIDITY[call.fault] if isinstance(call, Rejection) else 1.0 for call in calls]
    brevity = (_RAMBLING_CHARS - len(reply)) / (_RAMBLING_CHARS - _BRIEF_CHARS)
    return {
        "invalid": float(len(grades) - grades.count(1.0)),
        "validity": sum(grades) / len(grades),
        "brevity": min(1.0, max(0.0, brevity)),
    }
