"""Training from Python. It takes the command line's path, and so its defaults and its checks."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra import compose
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from rlenvs import Env, UsageError
from rlenvs.core.lifetime import closing_envs
from scrimmage.config.builder import build_job, resolve_tier
from scrimmage.config.compose import own_hydra
from scrimmage.config.errors import OWN_OPTION, explain, is_usage_error
from scrimmage.config.job import Job
from scrimmage.config.objects import CallerObjects, holding_objects
from scrimmage.config.resume.stored_run import StoredRun
from scrimmage.config.user_dir import BUILT_IN
from scrimmage.runtime import ranks
from scrimmage.runtime.secrets import hidden
from scrimmage.store.records import Launch
from scrimmage.store.run_folder import RunFolder
from scrimmage.training.run import run

if TYPE_CHECKING:
    from algos.trainers import PolicyGradient, Supervised


def train(
    env: Callable[[], Env] | str,
    folder: str | os.PathLike[str],
    *,
    algo: "str | PolicyGradient | Supervised | None" = None,
    model: str | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluate, train, evaluate again and write the report. Returns what summary.json holds.

    `env` is an `Env` class, a function that makes one, or a built-in environment's name. The same
    call with the same `folder` resumes. `model` is an option's name, a Hugging Face id or a
    folder. `settings` has the command line's keys, and a value may be an object:
    `{"seed": 1, "algo.advantage": Mine()}`. What is left out has its usual default.
    """
    if ranks.world_size() > 1:
        raise UsageError("train runs in one process. For several, use the command line.")
    if callable(algo):
        raise UsageError(
            'algo takes a whole algorithm. Give a part as settings={"algo.advantage": ...}.'
        )
    named = {"algo": algo, "model": model, "train.steps": steps}
    if model and not _is_option("model", model) and ("/" in model or Path(model).is_dir()):
        named["model.name"] = named.pop("model")
    asked = dict(_dotted(settings or {}))
    for key, value in {"env": env, **named}.items():
        if value is not None and asked.setdefault(key, value) is not value:
            raise UsageError(f"{key} is given twice. Drop it from settings.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL's trainers would report their use
    path = Path(folder).expanduser().resolve()
    with _in_pythons_terms(), holding_objects() as objects, closing_envs():
        summary = run(_job(asked, path, objects), path)
    assert summary, "this is the main process"
    return summary.model_dump(mode="json")


def _job(asked: dict[str, Any], path: Path, objects: CallerObjects) -> Job:
    own_env = not isinstance(asked["env"], str)
    if own_env and (stray := [key for key in asked if key.startswith("env.")]):
        raise UsageError(
            f"{stray[0]} cannot reach an environment that you make. Give its arguments where you "
            "make it, as in `lambda: Mine(size=3)`."
        )
    for key, each in asked.items():
        if key.startswith("algo.") and isinstance(each, type):
            raise UsageError(f"{key} takes an object, not its class: {each.__name__}(...).")
    name, env_node = objects.environment(asked.pop("env")) if own_env else (asked.pop("env"), None)
    picks = {key: each for key, each in asked.items() if _is_group(key) and isinstance(each, str)}
    chosen = [f"{group}={option}" for group, option in ({"env": name} | picks).items()]
    # Shorter keys first, so that algo.learning_rate changes the object given as algo.
    values = {key: objects.node(key, asked[key]) for key in sorted(asked.keys() - picks.keys())}
    nodes = ({"env": env_node} if own_env else {}) | values

    def changed(config: DictConfig) -> DictConfig:
        for key, node in nodes.items():
            OmegaConf.update(config, key, node, merge=False, force_add=True)
        return config

    with own_hydra(), _empty_option("env", name) if own_env else nullcontext():
        choices = compose("config", chosen, return_hydra_config=True).hydra.runtime.choices
        choices = {
            k: str(each) for k, each in choices.items() if each and not k.startswith("hydra/")
        }
        choices |= {key: type(asked[key]).__name__ for key in values.keys() & choices.keys()}
        if (config := changed(compose("config", chosen))).mode not in ("train", "eval"):
            raise UsageError(f"mode={config.mode} is for the command line.")
        typed = [f"{key}={_written(each)}" for key, each in hidden(values).items()]
        launch, folder = Launch(overrides=[*chosen, *typed], choices=choices), RunFolder(path)
        config = changed(resolve_tier(config, chosen, folder.tier()))
        return build_job(config, launch, StoredRun(folder, launch) if folder.has_run() else None)


@contextmanager
def _empty_option(group: str, name: str) -> Iterator[None]:
    """Hydra needs a config for every option, and not every environment has a built-in file."""
    store = ConfigStore.instance()
    earlier = dict(store.repo.get(group, {}))
    if not (BUILT_IN[0] / group / f"{name}.yaml").exists():
        store.store(name, {}, group=group)
    try:
        yield
    finally:
        store.repo[group] = earlier


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value and "_target_" not in value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_group(key: str) -> bool:
    return any(BUILT_IN[0].glob(f"{key}/*.yaml"))


def _is_option(group: str, name: str) -> bool:
    return name in [file.stem for file in BUILT_IN[0].glob(f"{group}/*.yaml")]


@contextmanager
def _in_pythons_terms() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_usage_error(error):
            raise
        message = explain(error).replace("hydra.run.dir", "folder")
        message = message.partition(f" {OWN_OPTION}")[0]  # ./conf is not read
        # The cause is worth showing only if it lies in the user's own code.
        cause = error.__cause__ and error.__cause__.__cause__
        raise UsageError(message.replace("--help", "`scrimmage --help`")) from cause
