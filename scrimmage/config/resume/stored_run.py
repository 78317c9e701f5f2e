"""A run resumes with the settings that it stored.

Only what the user types, or what their own files say, can conflict with those. A default that has
changed since, or a key that has been added, cannot.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from inspect import Parameter, signature
from typing import Any

from hydra.utils import get_object

from algos.aliases import ALIASES
from scrimmage.config.instantiate import DIGEST, BadValueError
from scrimmage.runtime.console import say
from scrimmage.runtime.secrets import MASK, hidden
from scrimmage.store.records import Launch, key_of
from scrimmage.store.run_folder import ELSEWHERE, RunFolder
from scrimmage.store.settings import (
    DIGESTS,
    EXTENDED_FROM,
    flatten,
    preferred_name,
    result_settings,
)

_ALWAYS_GIVEN = ("mode", f"env.{DIGEST}")  # what the user asks for, and the data that they supply
_STORED_IF_USED = ("api", "export")
_MOST_LISTED = 5
_ABSENT = object()


class StoredRun:
    def __init__(
        self, folder: RunFolder, launch: Launch, own_settings: Sequence[tuple[str, Any]] = ()
    ) -> None:
        """`own_settings` are those in the user's config files, each by its path within its file."""
        self.config, self.levels, self._path = folder.config(), folder.levels(), folder.path
        self._digests: dict[str, str] = self.config.pop(DIGESTS, {})
        self.extended_from: list[int] = self.config.pop(EXTENDED_FROM, [])  # earlier train.steps
        self.is_extended = False  # by this command
        first = folder.launch() if folder.launched() else launch
        typed = {key_of(each): each.partition("=")[2] for each in launch.overrides}
        groups = {key for key, option in typed.items() if launch.choices.get(key) == option}
        groups.discard("logger")  # it is free to change, so it counts as a typed key
        self._typed = {*map(preferred_name, typed.keys() - groups), *_ALWAYS_GIVEN}
        self._own, self._typed_values = own_settings, list[tuple[str, Any]]()

        # Another option may change any setting, so then the whole command has to match.
        tiers = {"gpu_tier": ("auto", self.config["gpu_tier"].get("name"))}
        self.same_options = all(
            typed[group] in (first.choices.get(group), *tiers.get(group, ())) for group in groups
        ) and all(launch.includes.get(file, each) == each for file, each in first.includes.items())
        kept = {k: v for k, v in first.choices.items() if not k.startswith(("hydra/", "logger"))}
        choices = launch.choices | (kept if self.same_options else {})
        self.launch = launch.model_copy(update={"choices": choices})
        self._names_its_env = launch.choices.get("env") == choices.get("env")

    def merge(self, composed: dict[str, Any]) -> dict[str, Any]:
        """The stored config, with what the user has given in `composed` laid over it."""
        self._composed = deepcopy(composed)
        if not self.same_options:
            return composed
        _add_new_arguments(self.config, composed)
        merged: dict[str, Any] = deepcopy(_overlay(self.config, composed, "", self._is_given))
        merged |= {key: composed[key] for key in _STORED_IF_USED if key not in self.config}
        del merged["stages"]
        given = dict(flatten(composed))
        for key, value in flatten(merged):
            if MASK in str(value) and value != given.get(key):
                raise BadValueError(f"{key} holds a secret, so it was not stored. Give it again.")
        return merged

    def merge_stages(self, composed: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The stored stages. Only a typed value, or one in the user's files, overrides them."""

        def is_given(key: str, value: Any) -> bool:
            typed = (preferred_name(key), value) in self._typed_values
            return typed or self._is_in_own_file(key, value)

        if not self.same_options:
            return composed
        merged = []
        for stored, stage in zip(self.config["stages"], composed, strict=False):
            _add_new_arguments(stored, stage)
            merged.append(_overlay(stored, stage, "", is_given))
        return [*merged, *self.config["stages"][len(merged) :]]

    def require_same(self, merged: dict[str, Any]) -> None:
        """Refuse a conflict. Otherwise say where the run differs from what the command gives."""
        steps, train = merged["train"]["steps"], self.config["train"]
        if merged["mode"] == "train" and steps > train["steps"]:
            self.extended_from.append(train["steps"])
            train["steps"], self.is_extended = steps, True
        if conflicts := _differences(self.config, hidden(merged), "{} was {}, is {}", merged):
            raise BadValueError(
                f"{self._path} holds a run with other settings ({conflicts}). "
                f"{ELSEWHERE}, or restore them to resume."
            )
        if not self._names_its_env:  # the command's settings are then another environment's
            say(f"The run in {self._path} keeps the settings that it stored.")
            return
        ignored = {"model"} if merged["model"]["adapter"] else set()  # it has its own LoRA settings
        keys = [key for key in self._composed if key in merged and key not in ignored]
        kept, fresh = ({key: each[key] for key in keys} for each in (merged, self._composed))
        if differences := _differences(hidden(kept), hidden(fresh), "{}={}, not {}"):
            say(f"The run in {self._path} keeps the settings that it stored: {differences}.")

    def same_digests(self, now: Mapping[str, str]) -> dict[str, str]:
        """Those that the run stored, once none has changed. Release 0.1.0 stored none."""
        changed = [key for key, each in self._digests.items() if now.get(key, each) != each]
        if changed:
            raise BadValueError(
                f"{self._path} holds a run with other contents of {changed[0]}. "
                f"{ELSEWHERE}, or restore them to resume."
            )
        return self._digests

    def _is_given(self, key: str, value: Any) -> bool:
        name = preferred_name(key)
        in_list = isinstance(value, list) and any(t.startswith(f"{name}.") for t in self._typed)
        if name in self._typed or in_list:
            self._typed_values.append((name, value))
            return True
        return self._is_in_own_file(key, value)

    def _is_in_own_file(self, key: str, value: Any) -> bool:
        """A file's package is not known here, so a setting is matched by its ending and value."""
        names = {key, preferred_name(key)}
        names |= {key.removesuffix(new) + old for old, new in ALIASES.items() if key.endswith(new)}
        leaves = [] if isinstance(value, dict) else [*flatten(dict.fromkeys(names, value))]
        return any(
            f".{name}".endswith(f".{path}") and (own == leaf or "${" in str(own))
            for path, own in self._own
            for name, leaf in leaves
        )


def _overlay(stored: Any, composed: Any, key: str, is_given: Callable[[str, Any], bool]) -> Any:
    is_callers_object = isinstance(composed, dict) and "ticket" in composed
    if is_callers_object or is_given(key, composed):
        return composed
    if not isinstance(composed, dict):
        return composed if hidden({key: composed})[key] == stored else stored  # to unmask a secret
    before = stored if isinstance(stored, dict) else {}
    parts = {}
    for name in before | composed:
        pair = before.get(name, _ABSENT), composed.get(name, _ABSENT)
        if (part := _overlay(*pair, f"{key}.{name}".lstrip("."), is_given)) is not _ABSENT:
            parts[name] = part
    if isinstance(stored, dict):
        return parts
    return composed if parts else stored  # a setting within a node that the run does not have


def _add_new_arguments(stored: Any, composed: Any) -> None:
    """Fill in arguments added since the run began, with their class's defaults."""
    if not (isinstance(stored, dict) and isinstance(composed, dict)) or "ticket" in stored:
        return
    new = composed.keys() - stored.keys() - {DIGEST}
    if new and "_target_" in stored and stored["_target_"] == composed.get("_target_"):
        for name, parameter in signature(get_object(stored["_target_"])).parameters.items():
            if name in new and parameter.default is Parameter.empty:
                stored[name] = hidden(composed)[name]
            elif name in new and isinstance(parameter.default, str | float | int | None):
                stored[name] = parameter.default
            if name in new and name in stored and ALIASES.get(name) in new:
                stored[ALIASES[name]] = stored[name]
    for name, each in stored.items():
        _add_new_arguments(each, composed.get(name))


def _differences(
    before: Mapping[str, Any], now: Mapping[str, Any], form: str, unmasked: Any = None
) -> str:
    old, new = (
        result_settings(each) | {"train.wide_seeds": each["train"]["wide_seeds"]}
        for each in (before, now)
    )
    keys = [key for key in old | new if old.get(key) != new.get(key) and preferred_name(key) == key]
    if unmasked:  # release 0.1.0 stored a secret of digits as it was
        clear = result_settings(unmasked)
        keys = [key for key in keys if key not in clear or clear[key] != old.get(key)]
    # The stages repeat other settings, which are the clearer ones to name.
    keys = [key for key in keys if not key.startswith("stages")] or keys
    said = [form.format(key, old.get(key, "unset"), new.get(key, "unset")) for key in keys]
    more = len(said) - _MOST_LISTED
    return "; ".join(said[:_MOST_LISTED]) + f"; and {more} more" * (more > 0)
