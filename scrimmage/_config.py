"""The edge: config becomes objects here, and every mistake in it is found before any long work."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from algos._game import Arena
from algos.hardware import _nearest_tier
from rlenvs import Env, Task, UsageError
from rlenvs._errors import require_known
from scrimmage._building import arena_from, blaming, build
from scrimmage._job import Job
from scrimmage._settings import Settings
from scrimmage._stage_config import build_stages, course_of, spell_out

_OBJECTS = (
    *("env", "wrappers", "reward", "gpu_tier", "model"),
    *("algo", "warmup", "curriculum", "rollout"),
)


def settle_tier(config: DictConfig, overrides: Sequence[str], frozen: str | None) -> DictConfig:
    """`auto` becomes a real tier: the one that this run began with, or else this machine's."""
    uses_model = config.mode in ("train", "eval") and config.policy == "model"
    if not uses_model or OmegaConf.select(config, "gpu_tier.name") != "auto":
        return config
    others = [each for each in overrides if not each.startswith("gpu_tier=")]
    config = compose("config", [f"gpu_tier={frozen or _nearest_tier()}", *others])
    config.gpu_tier.memory_gb = 0  # the nearest tier may be larger than the card
    return config


def build_job(config: DictConfig, choices: Mapping[str, str]) -> Job:
    env: Env = build(_resolved(config), "env")
    chose_level = config.level is not None
    config.level = config.level if chose_level else env.levels[0]
    require_known("level", str(config.level), env.levels)
    resolved = _resolved(config)
    with blaming(""):
        settings = Settings(**{key: each for key, each in resolved.items() if key not in _OBJECTS})
    arena = arena_from(resolved)
    env = arena.start(Task(settings.level, 0)).env
    arena.composer.check(env)
    _check_policy(settings, env, resolved)

    hardware, model, stages = build(resolved, "gpu_tier"), None, []
    resolved["stages"] = spell_out(resolved, choices, list(env.levels))
    courses = [course_of(node, arena, settings) for node in resolved["stages"]]
    if settings.mode == "train":
        stages = build_stages(resolved, arena, settings)
    if settings.mode in ("train", "eval") and settings.policy == "model":
        model = build(resolved, "model")
        model._check(hardware)
        if model.thinking and settings.decoding == "constrained":
            raise UsageError(
                "Constrained decoding leaves no room to think. "
                "Set decoding=free, or model.thinking=false."
            )
    trained = [level for course in courses for level in course.curriculum.levels]
    levels = _levels(settings, env, [settings.level] if chose_level else trained)
    probes = {name: _probe(resolved, name) for name in env.probes()}
    return Job(
        settings, choices, courses[0], levels, arena, probes, hardware, model, stages, resolved
    )


def _resolved(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True)


def _check_policy(settings: Settings, env: Env, resolved: Mapping[str, Any]) -> None:
    require_known("policy", settings.policy, ["model", *env.policies()])
    if settings.policy != "model" and settings.mode not in ("eval", "demos"):
        raise UsageError(
            f"policy={settings.policy} cannot be trained. Add mode=eval, "
            f"or learn from it with algo=sft demos.policy={settings.policy}."
        )
    if settings.policy != "model" and resolved["model"]["adapter"]:
        raise UsageError(f"policy={settings.policy} uses no model. Drop it or model.adapter.")


def _levels(settings: Settings, env: Env, otherwise: Sequence[str]) -> list[str]:
    asked = env.levels if settings.eval.levels == "all" else settings.eval.levels
    levels = list(dict.fromkeys(asked or otherwise))
    for level in levels:
        require_known("level in eval.levels", level, env.levels)
        if settings.eval.benchmark:
            require_known("eval.benchmark", settings.eval.benchmark, env.benchmarks(level))
    if settings.eval.regression and not any(map(env.benchmarks, levels)):
        raise UsageError("This environment has no benchmarks. Set eval.regression=false.")
    return levels


def _probe(resolved: Mapping[str, Any], name: str) -> Arena:
    new_env = build(resolved, "env", partial=True)
    return arena_from(resolved, lambda: new_env().probes()[name])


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
