"""Errors that the user can fix become short messages."""

import errno
import os
import sys
from difflib import get_close_matches
from traceback import walk_tb
from typing import Any, NoReturn

from hydra import compose
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, OmegaConfBaseException
from yaml import YAMLError

from rlenvs import UsageError
from scrimmage.config.compose import own_hydra
from scrimmage.runtime.console import printable
from scrimmage.runtime.secrets import hidden
from scrimmage.store.settings import flatten

OWN_OPTION = "Your own goes in"
_BAD_PATH = (FileExistsError, NotADirectoryError, PermissionError)


def refuse(error: BaseException) -> NoReturn:
    print(f"Error: {printable(hidden(explain(error)))}", file=sys.stderr)
    sys.exit(2)


def is_usage_error(error: BaseException) -> bool:
    """Hydra also raises plain ValueErrors, as for a group that is given a number or null."""
    kinds = (UsageError, HydraException, OmegaConfBaseException, YAMLError, *_BAD_PATH)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    from_hydra = isinstance(error, ValueError) and "".join(modules[-1:]).startswith("hydra.")
    return isinstance(error, kinds) or from_hydra or _out_of_space(error)


def _out_of_space(error: BaseException | None) -> bool:
    """Libraries wrap the system's error in their own."""
    reasons = [os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)]
    return error is not None and (
        any(reason in str(error) for reason in reasons) or _out_of_space(error.__context__)
    )


def explain(error: BaseException) -> str:
    text = str(error).strip()
    if _out_of_space(error):
        return (
            "The disk is full, or over its quota. Earlier checkpoints are whole: free some space, "
            "and run the same command with the same hydra.run.dir or hydra.sweep.dir."
        )
    if isinstance(error, UsageError | YAMLError):
        return text
    if isinstance(error, _BAD_PATH):
        return f"{text}. If that is the run folder, choose another hydra.run.dir."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group.startswith("reward/presets"):
            return f"The environment '{name}' has no such reward preset. Use reward=default."
        options = list(error.options)
        return (
            f"Unknown {group} '{name}'.{_hint(name, options)} Choose from: {', '.join(options)}. "
            f"{OWN_OPTION} conf/{group}/{name}.yaml, under the folder that you run from."
        )
    if isinstance(error, HydraException) and isinstance(error.__cause__, ConfigAttributeError):
        key = str(error.__cause__.full_key)
        hint = _hint(key, _keys_near(key, error.__cause__.parent_node))
        return (
            f"Unknown setting '{key}'.{hint} "
            "--help lists those of the options chosen, and a leading + adds a reward weight."
        )
    if isinstance(error, OverrideParseException):
        text += "\nText with braces, brackets or commas needs quotes twice: \"key='a {b}, c'\"."
    return f"{text}\nSettings are given as key=value; --help lists them."


def _hint(name: str, known: list[str]) -> str:
    same_ending = [key for key in known if key.split(".")[-1] == name.split(".")[-1]]
    close = get_close_matches(name, known, n=1, cutoff=0.9) or same_ending
    close = close or get_close_matches(name, known, n=1)
    return f" Did you mean '{close[0]}'?" if close and close[0] != name else ""


def _keys_near(key: str, section: Any) -> list[str]:
    """The run's own keys in that section, and the default config's elsewhere."""
    with own_hydra():
        config: Any = OmegaConf.to_container(compose("config"))
    known = [*config, *(each for each, _ in flatten(config))]
    if prefix := key.rpartition(".")[0]:
        known = [each for each in known if not each.startswith(f"{prefix}.")]
        known += [each for each, _ in flatten({prefix: OmegaConf.to_container(section)})]
    return [each for each in known if not each.endswith("_target_")]
