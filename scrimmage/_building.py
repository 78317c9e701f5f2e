"""A config node becomes an object, or a message that names the setting at fault."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import ValidationError

from algos._game import Arena
from rlenvs import Env, UsageError
from rlenvs.wrappers import Dialogue


class BadValueError(UsageError):
    """A setting that is wrong whatever it is combined with."""


def build(config: Mapping[str, Any], key: str, *, partial: bool = False) -> Any:
    node = config[key]
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise UsageError(f"{key} is a group. Choose one of its options, which --help lists.")
    with blaming(key):
        return instantiate(node, _partial_=partial, _convert_="all")


def arena_from(config: Mapping[str, Any], new_env: Callable[[], Env] | None = None) -> Arena:
    new_env, nodes = new_env or build(config, "env", partial=True), config["wrappers"]
    if not isinstance(nodes, Mapping) or {"parse", "limit"} - set(nodes):
        raise UsageError("wrappers.parse and wrappers.limit are needed to play an episode.")
    wrappers, trial = [], new_env()
    for name, node in nodes.items():
        if not isinstance(node, Mapping):
            raise UsageError(f"wrappers.{name} takes settings, as in wrappers.history.turns=0.")
        with blaming(f"wrappers.{name}"):
            wrappers.append(instantiate(node, _partial_=True, _convert_="all"))
            try:
                trial = wrappers[-1](trial)
            except TypeError as error:
                raise UsageError(
                    f"wrappers.{name}: {error}. Check its settings; rollout=plan adds some that "
                    "an environment with its own form of reply cannot take."
                ) from error

    def new_dialogue() -> Dialogue:
        dialogue: Any = new_env()
        for wrap in wrappers:
            dialogue = wrap(dialogue)
        return dialogue  # type: ignore[no-any-return]

    return Arena(new_dialogue, build(config, "reward"))


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Turn a failure to build what is under `key` into a message that names the setting."""
    try:
        yield
    except ValidationError as error:
        raise BadValueError(_describe(key, error)) from error
    except InstantiationException as error:
        cause, nested = error.__cause__, re.search(r"full_key: (\S+)", str(error))
        key = f"{key}.{nested[1]}" if nested else key
        if isinstance(cause, ValidationError):
            raise BadValueError(_describe(key, cause)) from error
        # A failed import takes two lines: the target, and what went wrong.
        reason = " ".join(str(cause or error).splitlines()[:2])
        kind = UsageError if isinstance(cause, UsageError) else BadValueError
        raise kind(f"{key}: {reason}") from error


def _describe(key: str, error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        # Pydantic also puts in the name of a union's member, such as `list[str]`.
        path = [str(part) for part in (key, *problem["loc"]) if re.fullmatch(r"[\w.]+", str(part))]
        setting = ".".join(path)
        if problem["type"] == "unexpected_keyword_argument":
            lines.append(f"Unknown setting '{setting}'. --help lists them.")
        elif problem["type"].startswith("missing"):
            lines.append(f"{setting} must be given.")
        else:
            lines.append(f"{setting}={problem['input']} will not do. {problem['msg']}.")
    return "\n".join(lines)
