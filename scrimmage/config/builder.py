"""The edge: config becomes objects here, and every error in it is found before any long work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra import compose
from omegaconf import DictConfig, OmegaConf, open_dict

from algos.hardware import Hardware, cpu_prefers_bfloat16, nearest_tier
from algos.models import Model
from algos.rollouts.runner import EnvFactory
from rlenvs import Env, Task, UsageError
from rlenvs.core.errors import require_known
from scrimmage.config.api import resolve_api
from scrimmage.config.defaults.fine_tuning import protect_trained_policy
from scrimmage.config.defaults.prompting import as_trained, choose_tool_format
from scrimmage.config.instantiate import (
    BadValueError,
    build,
    env_factory_from,
    fit_to,
    naming_errors,
    require_env,
)
from scrimmage.config.job import Job
from scrimmage.config.mixture import Mixture, expand_mixture
from scrimmage.config.resume.digests import digests_of
from scrimmage.config.resume.stored_run import StoredRun
from scrimmage.config.settings import Settings
from scrimmage.config.stages import build_stages, require_reach, stage_configs, task_sampler_of
from scrimmage.runtime.secrets import hidden
from scrimmage.store.migrations import NEW_MODEL_KEYS
from scrimmage.store.prompting import FILE, PARSERS
from scrimmage.store.records import Launch, key_of
from scrimmage.store.settings import DIGESTS, EXTENDED_FROM, sync_aliases

_TRAINING_MODES = ("train", "estimate")
_MODEL_MODES = (*_TRAINING_MODES, "eval", "fetch")
_OBJECTS = (
    *("env", "wrappers", "reward", "gpu_tier", "model"),
    *(
        "algo",
        "warmup",
        "curriculum",
        "rollout",
        "engine",
        "exploration",
        "sampler",
        "api",
        "stages",
    ),
)


def resolve_tier(config: DictConfig, overrides: Sequence[str], frozen: str | None) -> DictConfig:
    """`auto` becomes a real tier: the one that this run began with, or else this machine's."""
    uses_model = config.mode in _MODEL_MODES and config.policy == "model"
    if not uses_model or OmegaConf.select(config, "gpu_tier.name") != "auto":
        return config
    others = [each for each in overrides if not each.startswith("gpu_tier=")]
    config = compose("config", [f"gpu_tier={frozen or nearest_tier()}", *others])
    config.gpu_tier.memory_gb = 0  # the nearest tier may be larger than the card
    is_unset = "gpu_tier.dtype" not in map(key_of, overrides) and config.gpu_tier.dtype == "float32"
    is_large = config.model.name != "tiny-random"  # conversions would outweigh so little arithmetic
    if config.gpu_tier.device == "cpu" and is_unset and is_large and cpu_prefers_bfloat16():
        config.gpu_tier.dtype = "bfloat16"
    return config


def check_early(config: DictConfig, launch: Launch) -> None:
    """Find the errors that need no torch, which is slow to import. `build_job` finds them all."""

    def node(key: str) -> Any:
        return plain(config[key]) if OmegaConf.is_config(config[key]) else config[key]

    given = {key: node(key) for key in map(str, config) if key not in (*_OBJECTS, "export")}
    given["level"] = ""  # these two depend on the environment
    given["decoding"] = "free" if config.decoding == "auto" else config.decoding
    with naming_errors(""):
        settings = Settings(**given)
    _check_samples(settings)
    _check_paths(settings, config, launch)
    env = require_env(build({"env": node("env")}, "env"))
    if config.level is not None:
        require_known("level", str(config.level), env.levels)
    trains = config.mode in _TRAINING_MODES and "experiment" not in launch.choices  # `_fit_preset`
    training = ["rollout", "model", "algo", *["warmup"] * bool(config.warmup)]
    for key in ("reward", *training * trains):
        build({key: node(key)}, key)


def build_job(config: DictConfig, launch: Launch, stored: StoredRun | None = None) -> Job:
    """With `stored`, the job is that run's, and `config` supplies only what the user gave."""
    _fit_preset(config, launch)
    given, launch = launch, stored.launch if stored else launch
    typed = set(map(key_of, given.overrides))

    def resolve() -> dict[str, Any]:
        composed: dict[str, Any] = plain(config)
        sync_aliases(composed, typed)
        return stored.merge(composed) if stored else composed

    uses_model = config.mode in _MODEL_MODES and config.policy == "model"
    settled = uses_model and as_trained(config, launch)
    if config.mode in _TRAINING_MODES:
        protect_trained_policy(config, launch, given)
    expand_mixture(config, launch, uses_model=uses_model)
    # The level, the decoding and the digest depend on the environment.
    chose_level = config.level is not None
    if stored and not chose_level and stored.same_options:
        config.level = stored.config["level"]
    env = require_env(build(resolve(), "env"))
    config.level = env.levels[0] if config.level is None else config.level
    require_known("level", str(config.level), env.levels)
    fit_to(env, config)
    model = (lambda: build(resolve(), "model")) if uses_model and not settled else None
    choose_tool_format(config, launch, env, None if isinstance(env, Mixture) else model)
    resolved = resolve()

    api, export = resolve_api(resolved, launch.overrides), resolved.pop("export")
    if export["run"] or export["to"] or export["merge"] or export["push"]:
        raise UsageError("The export settings are read only by mode=export, once a run is over.")
    with naming_errors(""):
        settings = Settings(**{key: each for key, each in resolved.items() if key not in _OBJECTS})
    if settings.runs:
        raise UsageError("runs is read only by mode=report.")
    trains_on_it = settings.mode in (*_TRAINING_MODES, "demos", "serve")
    if env._test_only and (trains_on_it or settings.eval.split != "test"):
        raise UsageError(env._test_only)
    env_factory = env_factory_from(resolved)
    parser = resolved["wrappers"]["parse"]["_target_"]
    if (reply := launch.choices.get("reply")) in ("tools", "words") and parser != PARSERS[reply]:
        raise UsageError(f"This environment has its own format for replies. Drop reply={reply}.")
    env = env if env_factory.parts else env_factory.start(Task(settings.level, 0)).env
    env_factory.composer.check(env)
    _check_policy(settings, env, resolved)

    if uses_model and resolved["model"]["adapter"]:  # it brings its own LoRA settings
        resolved["model"] |= dict.fromkeys(("lora_rank", "lora_alpha", "lora_dropout"))
    # The user's own model file may lack these, and a stored run without them counts as an old one.
    resolved["model"] |= {
        k: each for k, each in NEW_MODEL_KEYS.items() if k not in resolved["model"]
    }
    resolved["stages"] = stage_configs(resolved, launch.choices, list(env.levels))
    sync_aliases(resolved)
    if stored:
        resolved["stages"] = stored.merge_stages(resolved["stages"])
        stored.require_same(resolved)
    digests = stored.same_digests(digests_of(resolved)) if stored else digests_of(resolved)
    extended_from, adapter = stored.extended_from if stored else [], digests.get("model.adapter")
    if not adapter and Path(resolved["model"]["name"], FILE).exists():  # a whole model of ours
        adapter = digests.get("model.name")
    provenance = {DIGESTS: digests, EXTENDED_FROM: extended_from}

    hardware, stages = build(resolved, "gpu_tier"), []
    task_samplers = [
        task_sampler_of(node, env_factory, settings, adapter) for node in resolved["stages"]
    ]
    if settings.mode in _TRAINING_MODES:
        require_reach(resolved, launch.overrides)
        warmup = launch.choices.get("warmup", "sft")
        stages = build_stages(resolved, task_samplers, settings, hardware, warmup, extended_from)
    elif settings.mode == "demos" and len(task_samplers) > 1:
        raise UsageError("mode=demos follows no stages. Use curriculum=mixture for several levels.")
    trained = [level for each in task_samplers for level in each.curriculum.levels]
    default_levels = (stored and stored.levels) or ([settings.level] if chose_level else trained)
    return Job(
        settings=settings,
        launch=launch,
        task_sampler=task_samplers[0],
        levels=_levels(settings, env, default_levels),
        env_factory=env_factory,
        probes={name: _probe(resolved, name) for name in env.probes()},
        hardware=hardware,
        model=_model(resolved, settings, hardware) if uses_model else None,
        new_sampler=build(resolved, "sampler", partial=True) if uses_model else None,
        stages=stages,
        config=hidden(resolved),
        unmasked_config=resolved,
        provenance={key: each for key, each in provenance.items() if each},
        api=api,
        resumes=stored is not None,
        extends=stored is not None and stored.is_extended,
    )


def _model(resolved: Mapping[str, Any], settings: Settings, hardware: Hardware) -> Model:
    model: Model = build(resolved, "model")
    if model.full_finetune and model.adapter:
        raise UsageError("Full fine-tuning uses no adapter. Drop it or model.adapter.")
    if model.full_finetune and hardware.quantisation == "nf4":
        raise UsageError(
            "Quantised weights cannot be trained. Set gpu_tier.quantisation=none, or use LoRA."
        )
    if model.thinking and settings.decoding == "constrained":
        raise UsageError(
            "Constrained decoding leaves no room to think. "
            "Set decoding=free, or model.thinking=false."
        )
    return model


def _fit_preset(config: DictConfig, launch: Launch) -> None:
    """Where the user picks another option than a preset's, keep the settings that it also has."""
    groups = {"algo", "curriculum", "rollout", "warmup"} & set(map(key_of, launch.overrides))
    for group in groups if "experiment" in launch.choices else ():
        own = [each for each in launch.overrides if key_of(each).split(".")[0] == group]
        bare = plain(compose("config", [f"env={launch.choices['env']}", *own]))[group]
        unresolved: Any = OmegaConf.to_container(config)
        with open_dict(config):
            config[group] = _within(unresolved[group], bare)


def _within(node: Any, shape: Any) -> Any:
    if not isinstance(shape, dict):
        return None if isinstance(node, dict) else node
    if not isinstance(node, dict):
        return node
    return {key: _within(each, shape[key]) for key, each in node.items() if key in shape}


def plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True)


def _check_policy(settings: Settings, env: Env, resolved: Mapping[str, Any]) -> None:
    if "random" not in env.policies():
        raise UsageError("policies() must keep `random`. Return {**super().policies(), ...}.")
    require_known("policy", settings.policy, ["model", "api", *env.policies()])
    if settings.policy != "model" and settings.mode not in ("eval", "demos", "fetch"):
        raise UsageError(
            f"policy={settings.policy} cannot be trained. Add mode=eval, "
            f"or learn from it with algo=sft demos.policy={settings.policy}."
        )
    _check_samples(settings)
    if settings.policy != "model" and resolved["model"]["adapter"]:
        raise UsageError(f"policy={settings.policy} uses no model. Drop it or model.adapter.")


def _check_samples(settings: Settings) -> None:
    is_greedy = settings.policy in ("model", "api") and not settings.eval.temperature
    if settings.eval.samples > 1 and is_greedy:
        raise UsageError("Greedy samples would all be the same. Set eval.temperature, as in 1.0.")


def _check_paths(settings: Settings, config: DictConfig, launch: Launch) -> None:
    imitates = "sft" in (launch.choices.get("algo"), launch.choices.get("warmup"))
    file = settings.mode in _TRAINING_MODES and imitates and settings.demos.file
    if file and not Path(file).expanduser().exists():
        raise BadValueError(f"demos.file={file} is invalid. There is no such file.")
    adapter = settings.mode in _MODEL_MODES and OmegaConf.select(config, "model.adapter")
    is_path = isinstance(adapter, str) and adapter.count("/") != 1
    if adapter and is_path and not Path(adapter).expanduser().exists():
        raise BadValueError(
            f"model.adapter={adapter} is invalid. It is neither a folder nor an id like ORG/NAME."
        )


def _levels(settings: Settings, env: Env, otherwise: Sequence[str]) -> list[str]:
    asked: Any = settings.eval.levels
    if asked == "all" or isinstance(asked, int):
        asked = env.levels[: None if asked == "all" else asked]
    levels = list(dict.fromkeys(asked or otherwise))
    for level in levels:
        require_known("level in eval.levels", level, env.levels)
        if settings.eval.benchmark:
            require_known("eval.benchmark", settings.eval.benchmark, env.benchmarks(level))
    if settings.eval.regression and not any(map(env.benchmarks, levels)):
        raise UsageError("This environment has no benchmarks. Set eval.regression=false.")
    return levels


def _probe(resolved: Mapping[str, Any], name: str) -> EnvFactory:
    new_env = build(resolved, "env", partial=True)
    return env_factory_from(resolved, lambda: new_env().probes()[name])
