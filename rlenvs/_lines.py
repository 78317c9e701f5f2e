"""The innermost wrapper for an environment with one action, written as `NAME: value` lines."""

import json
import re
from random import Random

from rlenvs._actions import Action, Option, Schema, describe_values
from rlenvs._env import Policy, Task
from rlenvs._errors import UsageError
from rlenvs._parsing import Call, Fault, Rejection, check, read_answer, read_calls
from rlenvs._replies import ParseReplies

_DECORATION = " \t*_`\"'“”[]()<>.:"


class ParseLines(ParseReplies):
    """A line for each argument, in any case and with any Markdown. A JSON call is read too."""

    def reset(self, task: Task) -> None:
        super().reset(task)
        if len(self.env.actions) != 1:
            raise UsageError("ParseLines needs an environment with one action. Use ParseReplies.")

    def grammar(self) -> str:
        replies = (
            ' "\\n" '.join(
                f'"{name.upper()}: " {_pattern(schema)}'
                for name, schema in option._arguments().items()
            )
            for option in self.env.options()
        )
        return f"start: {' | '.join(replies)}"

    def reply_by(self, policy: Policy, rng: Random) -> str:
        arguments = policy(self.env, rng).model_dump(mode="json")
        lines = (f"{name.upper()}: {value}" for name, value in arguments.items())
        return "\n".join(" ".join(line.splitlines()) for line in lines)

    def _how_to_reply(self) -> str:
        arguments = Option(self.env.actions[0])._arguments()
        lines = [f"{name.upper()}: {describe_values(each)}" for name, each in arguments.items()]
        return "\n".join([f"Reply with {len(lines)} lines:", *lines])

    def _read(self, reply: str) -> Action | Rejection:
        answer, kind, options = read_answer(reply), self.env.actions[0], self.env.options()
        if isinstance(answer, Rejection):
            return answer
        arguments = {}
        for name, schema in options[0]._arguments().items():
            label = rf"^[ \t*_#>`-]*{name}[ \t*_]*:[*_]*[ \t]*(.*)"
            if line := re.search(label, answer, re.IGNORECASE | re.MULTILINE):
                arguments[name] = _value(line[1].strip(), schema)
        if arguments:
            return check(Call(kind.tool, arguments), [kind], options)
        if any(isinstance(call, Call) for call in read_calls(reply)):
            return super()._read(reply)
        labels = " and ".join(f"{name.upper()}:" for name in kind.model_fields)
        return Rejection(Fault.UNPARSEABLE, f"it needs lines that begin {labels}")


def _pattern(schema: Schema) -> str:
    if "enum" in schema:
        return f"({' | '.join(json.dumps(str(value)) for value in schema['enum'])})"
    if schema.get("type") != "string":
        return f"%json {json.dumps(schema)}"
    return rf"/[^\r\n]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}/"


def _value(text: str, schema: Schema) -> object:
    """A listed value, if that is all that the text says; otherwise the text itself."""
    bare = text.strip(_DECORATION).casefold()
    return next((each for each in schema.get("enum", ()) if str(each).casefold() == bare), text)
