"""A reply that is only a move's name, such as `left`: one or two tokens, and no JSON around it."""

import json
from collections.abc import Sequence
from random import Random

from rlenvs.core.actions import Action
from rlenvs.core.env import Policy, Task
from rlenvs.core.errors import UsageError
from rlenvs.wrappers.lines import ParseLines
from rlenvs.wrappers.parsing import Fault, Rejection
from rlenvs.wrappers.replies import ParseReplies

USUAL_MAX_STEPS = 100  # where a task has no limit of its own


class Move(Action):
    move: str


def move_names(listed: Sequence[object], setting: str) -> tuple[str, ...]:
    names = tuple(str(each).strip() for each in listed)
    if not names or len(set(names)) < len(names) or any(len(n.splitlines()) != 1 for n in names):
        raise UsageError(f"{setting} must list different names of one line each, not {names}.")
    return names


class ParseMove(ParseLines):
    """Reads a bare `Move`, or plain text if the environment lists no moves."""

    def reset(self, task: Task) -> None:
        ParseReplies.reset(self, task)
        if tuple(self.env.actions) not in ((), (Move,)):
            raise UsageError("ParseMove is for the environments in rlenvs.suites. Use ParseLines.")

    def grammar(self) -> str:
        if not self.env.actions:
            return ParseReplies.grammar(self)
        replies = (json.dumps(each, ensure_ascii=False) for each in self._legal())
        return f"start: {' | '.join(replies)}"

    def reply_by(self, policy: Policy, rng: Random) -> str:
        action = policy(self.env, rng)
        return str(action.move) if self.env.actions else str(action)

    def _how_to_reply(self) -> str:
        return ""  # the instructions name the moves

    def _read(self, reply: str) -> Action | str | Rejection:
        if not self.env.actions:
            return ParseReplies._read(self, reply)
        if reply.strip() in self._legal():
            return Move(move=reply.strip())
        action = super()._read(reply)
        if isinstance(action, Rejection) and action.fault is Fault.UNPARSEABLE:
            return Rejection(action.fault, f"it must be one of {', '.join(self._legal())}")
        return action

    def _legal(self) -> list[str]:
        return [str(each) for option in self.env.options() for each in option.allowed["move"]]


def turn_limit_for(max_steps: int) -> int:
    """A rejected reply takes a turn, but no step."""
    return 2 * max_steps
