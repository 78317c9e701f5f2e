"""Mistakes that the user can mend, and the checks that find them."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ConfigDict

# For pydantic dataclasses built from config: a stray key or a NaN is a mistake.
CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


class UsageError(Exception):
    """The message names the cause and the remedy, and is shown without a traceback."""


class MachineError(UsageError):
    """The settings are sound, but this machine lacks something that they need."""


def require_known(kind: str, name: str, known: Iterable[str]) -> None:
    known = list(known)
    if name in known:
        return
    hint = "".join(f" Did you mean '{close}'?" for close in get_close_matches(name, known, n=1))
    choices = f"Choose from: {', '.join(known)}." if known else "There are none here."
    raise UsageError(f"Unknown {kind} '{name}'.{hint} {choices}")
