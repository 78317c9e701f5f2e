"""The edge: config becomes objects here, and every mistake in it is found before any long work."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from algos._game import Arena
from rlenvs import Env, Task, UsageError
from rlenvs._errors import require_known
from rlenvs.wrappers import Dialogue
from scrimmage._job import Job, Training
from scrimmage._settings import Settings

_OBJECTS = ("env", "wrappers", "reward", "gpu_tier", "model", "algo", "curriculum", "rollout")


def build_job(config: DictConfig, choices: Mapping[str, str]) -> Job:
    with _blaming("env"):
        env: Env = instantiate(config.env, _convert_="all")
    if config.level is None:
        config.level = env.levels[0]
    require_known("level", str(config.level), env.levels)

    resolved: Any = OmegaConf.to_container(config, resolve=True)
    with _blaming(""):
        settings = Settings(**{key: each for key, each in resolved.items() if key not in _OBJECTS})
    arena = arena_from(resolved)
    game = arena.start(Task(settings.level, 0))
    arena.composer.check(game.env)

    require_known("policy", settings.policy, ["model", *game.env.policies()])
    if settings.policy != "model" and settings.mode != "eval":
        raise UsageError(f"policy={settings.policy} can only be evaluated. Add mode=eval.")
    if settings.policy != "model" and config.model.adapter:
        raise UsageError(f"policy={settings.policy} uses no model. Drop it or model.adapter.")
    if settings.eval.benchmark:
        require_known(
            "eval.benchmark", settings.eval.benchmark, game.env.benchmarks(settings.level)
        )

    hardware, model, training = _build(config, "gpu_tier"), None, None
    if settings.mode == "train":
        rollout, curriculum = _build(config, "rollout"), _build(config, "curriculum")
        rollout._check(game)
        for level in curriculum.levels:
            require_known("level in the curriculum", level, env.levels)
        training = Training(choices["algo"], _build(config, "algo"), curriculum, rollout)
    if settings.mode in ("train", "eval") and settings.policy == "model":
        model = _build(config, "model")
        if model.thinking and settings.decoding == "constrained":
            raise UsageError(
                "Constrained decoding leaves no room to think. "
                "Set decoding=free, or model.thinking=false."
            )
    return Job(settings, choices["env"], arena, hardware, model, training, resolved)


def arena_from(resolved: dict[str, Any]) -> Arena:
    config = OmegaConf.create(resolved)
    new_env = instantiate(config.env, _partial_=True, _convert_="all")
    if not isinstance(config.wrappers, DictConfig) or {"parse", "limit"} - set(config.wrappers):
        raise UsageError("wrappers.parse and wrappers.limit are needed to play an episode.")
    wrappers, trial = [], new_env()
    for name in map(str, config.wrappers):
        node = config.wrappers[name]
        if not isinstance(node, DictConfig):
            raise UsageError(f"wrappers.{name} takes settings, as in wrappers.history.turns=0.")
        with _blaming(f"wrappers.{name}"):
            wrappers.append(instantiate(node, _partial_=True, _convert_="all"))
            trial = wrappers[-1](trial)

    def new_dialogue() -> Dialogue:
        dialogue: Dialogue = new_env()
        for wrap in wrappers:
            dialogue = wrap(dialogue)
        return dialogue

    return Arena(new_dialogue, _build(config, "reward"))


def _build(config: DictConfig, key: str) -> Any:
    with _blaming(key):
        return instantiate(config[key], _convert_="all")


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    """Turn a failure to build what is under `key` into a message that names the setting."""
    try:
        yield
    except ValidationError as error:
        raise UsageError(_describe(key, error)) from error
    except InstantiationException as error:
        cause, nested = error.__cause__, re.search(r"full_key: (\S+)", str(error))
        key = nested[1] if nested else key
        if isinstance(cause, ValidationError):
            raise UsageError(_describe(key, cause)) from error
        reason = str(error).splitlines()[0] if isinstance(cause, ImportError) else cause or error
        raise UsageError(f"{key}: {reason}") from error


def _describe(key: str, error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        setting = ".".join(str(part) for part in (key, *problem["loc"]) if part != "")
        if problem["type"] == "unexpected_keyword_argument":
            lines.append(f"Unknown setting '{setting}'. --help lists them.")
        elif problem["type"].startswith("missing"):
            lines.append(f"{setting} must be given.")
        else:
            lines.append(f"{setting}={problem['input']} will not do. {problem['msg']}.")
    return "\n".join(lines)


def config_keys() -> list[str]:
    """Every key of the default config, for suggesting what a mistyped one meant."""

    def walk(node: Any, prefix: str) -> Iterator[str]:
        for key, value in node.items():
            if key != "_target_":
                yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")

    GlobalHydra.instance().clear()
    with initialize_config_module("conf", version_base="1.3"):
        return list(walk(OmegaConf.to_container(compose("config")), ""))
