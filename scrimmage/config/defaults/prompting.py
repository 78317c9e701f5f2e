"""Defaults that follow from the model: as its weights were trained, or its own tool format."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra import compose
from omegaconf import DictConfig, OmegaConf, open_dict

from algos.models import Model
from rlenvs import Env
from scrimmage.config.objects import uninterpolated
from scrimmage.runtime.console import say, warn
from scrimmage.store.prompting import (
    FILE,
    PARSERS,
    Prompting,
    env_name,
    function_names,
    prompting_of_run,
    read_prompting,
)
from scrimmage.store.records import Launch, key_of

_ABSENT = object()


def as_trained(config: DictConfig, launch: Launch) -> bool:
    """Take what the user left at its default from the weights. True if that settles `reply`."""
    typed, adapter = set(map(key_of, launch.overrides)), config.model.get("adapter")
    taken: list[str] = []

    def adopt(key: str, trained: Any, default: Any, what: str = "") -> None:
        now = OmegaConf.select(config, key, default=_ABSENT)
        if now in (trained, _ABSENT):
            return
        if now == default and key not in typed:
            value = uninterpolated(trained) if isinstance(trained, str) else trained
            OmegaConf.update(config, key, value)
            taken.append(f"{key}={trained if isinstance(trained, str) else json.dumps(trained)}")
        elif what:
            warn(
                f"These weights were trained under another {what}, and may score worse under this "
                f"one. They had {key}={json.dumps(trained)}"
            )

    chose_model = "model" in typed or "experiment" in launch.choices
    if adapter and not chose_model and (base := _base_of(adapter)):
        adopt("model.name", base, config.model.name)
    trained, env = _prompting(adapter, config.model.name), ""
    if trained:
        env = env_name(config.env)
        trained = next((part for part in trained.parts if part.env == env), trained)
    same_env = trained is not None and trained.env == env
    if trained:
        adopt("model.empty_system_turn", trained.empty_system_turn, False)
    if trained and same_env:
        adopt("wrappers.system.text", trained.system, None, "system prompt")
        if trained.instructions:
            adopt("env.instructions", trained.instructions, "", "system prompt")
        adopt("wrappers.history.turns", trained.history, "auto", "history")
        if trained.decoding == "free":
            adopt("decoding", "free", "auto")
        if config.decoding == "free":
            adopt("model.thinking", trained.thinking, False)
        adopt("max_reply_tokens", trained.max_reply_tokens, None)
        if trained.functions != function_names(config):
            listed = ",".join(trained.functions)
            warn(f"These weights were trained with wrappers.tools.functions=[{listed}]")
        if trained.reply:
            free = _reply_is_unchosen(config, launch) and (
                trained.reply != "plan" or "rollout" not in typed
            )
            default = PARSERS["json"] if free else None
            adopt("wrappers.parse._target_", PARSERS[trained.reply], default, "reply format")
            if free and trained.reply == "plan":
                _as_plans(config, launch, trained.calls)
    elif trained and ("env" not in typed or trained.env.split()[0] == env.split()[0]):
        warn(
            f"These weights were trained on {trained.env}. How they were prompted there does not "
            f"carry over to {env}."
        )
    if taken:
        say(f"As the weights were trained: {', '.join(taken)}")
    return bool(trained and same_env and trained.reply)


def choose_tool_format(
    config: DictConfig, launch: Launch, env: Env, model: Callable[[], Model] | None
) -> None:
    """The template's own, where it has one and the environment is the user's."""
    if env._is_mcp and launch.choices.get("reply") == "tools":
        config.wrappers.parse._target_ = PARSERS["tools"]
    is_users = env._is_mcp or not type(env).__module__.startswith("rlenvs.")
    if not (model and is_users and env.actions and _reply_is_unchosen(config, launch, env._is_mcp)):
        return
    adapter = config.model.get("adapter")
    if adapter and _file_in(adapter, "adapter_config.json") and not _prompting(adapter, ""):
        warn(
            f"{adapter} does not say how it was prompted. If release 0.1.0 trained it on its "
            "defaults, add reply=json wrappers.history.turns=0."
        )
    # Demonstrations in another format would teach what the rollouts then could not write.
    if (file := config.demos.file) and b'"tool_calls"' not in _contents(Path(file).expanduser()):
        return
    from algos.models.loading import has_tool_format  # it loads torch

    if has_tool_format(model()):
        config.wrappers.parse._target_ = PARSERS["tools"]
        say("Calls are in the model's own tool format. reply=json gives plain JSON.")


def _reply_is_unchosen(config: DictConfig, launch: Launch, is_mcp: bool = False) -> bool:
    typed = any(key_of(each).startswith("wrappers.parse") for each in launch.overrides)
    parser = OmegaConf.select(config, "wrappers.parse._target_")
    usual = "rlenvs.remote.ParseRemote" if is_mcp else PARSERS["json"]
    return launch.choices.get("reply", "default") == "default" and not typed and parser == usual


def _as_plans(config: DictConfig, launch: Launch, calls: int | None) -> None:
    own = [each for each in launch.overrides if key_of(each).startswith("rollout.")]
    with open_dict(config):
        config.wrappers.parse.calls = calls
        config.rollout = compose("config", ["rollout=plan", *own]).rollout
    launch.choices["rollout"] = "plan"


def _prompting(adapter: str | None, name: str) -> Prompting | None:
    weights = Path(adapter or name)
    if (adapter or weights.is_dir()) and (file := _file_in(str(weights), FILE)):
        return read_prompting(file)
    return prompting_of_run(weights) if weights.is_dir() else None


def _base_of(adapter: str) -> str | None:
    """Loading the adapter says what is wrong with one that cannot be read."""
    file = _file_in(adapter, "adapter_config.json")
    with suppress(ValueError, LookupError, TypeError):
        name = json.loads(_contents(file) if file else b"")["base_model_name_or_path"]
        return str(name) if name and (Path(name).exists() or not Path(name).is_absolute()) else None
    return None


def _file_in(weights: str, name: str) -> Path | None:
    from algos.models.loading.adapters import adapter_file  # it loads torch

    with suppress(OSError, ValueError):
        return adapter_file(weights, name)
    return None


def _contents(file: Path) -> bytes:
    """Nothing for a missing file, which its reader reports."""
    return file.read_bytes() if file.is_file() else b""
