"""What makes a Hydra multirun a sweep: a list of its jobs beforehand, and a table afterwards."""

from contextlib import suppress
from pathlib import Path
from traceback import format_exception
from typing import Any, ClassVar

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from rlenvs import UsageError
from rlenvs._errors import MachineError
from scrimmage._building import BadValueError
from scrimmage._console import say
from scrimmage._files import write_text
from scrimmage._folder import TRACEBACK, RunFolder
from scrimmage._launchers import provision
from scrimmage._mistakes import explain, is_a_mistake, refuse
from scrimmage._records import Launch, Outcome, Plan
from scrimmage._secrets import hidden


class Sweep(Callback):
    """Hydra calls nothing at the end of a sweep that stops early, so `main` calls `finish`."""

    begun: ClassVar[list[DictConfig]] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            provision(config)
            if not _is_a_grid(config) and config.eval.split == "test":
                raise UsageError(
                    "This sweeper would tune on test seeds. Add eval.split=validation."
                )
            folder = Path(config.hydra.sweep.dir)
            folder.mkdir(parents=True, exist_ok=True)
            if _is_a_grid(config) and _is_scored(config):
                write_text(folder / "sweep.json", _plan(config).model_dump_json(indent=2))
        except Exception as error:  # Hydra would only warn
            refuse(error)
        self.begun.append(config)


def _is_a_grid(config: DictConfig) -> bool:
    return str(config.hydra.sweeper._target_).endswith("BasicSweeper")


def _is_scored(config: DictConfig) -> bool:
    return config.mode in ("train", "eval")


def _plan(config: DictConfig) -> Plan:
    """The sweeper's own expansion, so that a job which never starts is missed."""
    params = [f"{key}={value}" for key, value in (config.hydra.sweeper.params or {}).items()]
    typed: Any = OmegaConf.to_container(config.hydra.overrides.task)
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    (jobs,) = BasicSweeper.split_arguments(parser.parse_overrides([*params, *typed]), None)
    return Plan(jobs=hidden(jobs))


def record_failure(folder: Path, launch: Launch, error: BaseException, *, built: bool) -> None:
    """A job is skipped if its settings cannot be built into one, though each is well formed."""
    refused = isinstance(error, UsageError) and not isinstance(error, BadValueError | MachineError)
    impossible = refused and not built
    reason = explain(error) if is_a_mistake(error) else f"{type(error).__name__}: {error}"
    outcome = Outcome(status="skipped" if impossible else "failed", error=hidden(reason))
    say(f"{outcome.status.capitalize()}: {outcome.error}", "yellow")
    with suppress(OSError):  # on a full disk the job is listed as missing, or as it last stood
        RunFolder(folder).give_up(launch, outcome)
        if not impossible:
            write_text(folder / TRACEBACK, hidden("".join(format_exception(error))))


def finish() -> bool:
    """Write the table of the sweep that was begun, if one was. False if a job did not succeed."""
    if not Sweep.begun:
        return True
    config = Sweep.begun.pop()
    folder = Path(config.hydra.sweep.dir)
    if not _is_scored(config):
        return not any(folder.rglob(TRACEBACK))
    from scrimmage._ablation import tabulate

    settings: Any = OmegaConf.to_container(config)  # Hydra's own part cannot be resolved here
    ablation = tabulate(folder, settings["baseline"])
    return bool(ablation.tables) and all(each.status == "skipped" for each in ablation.left_out)


def reward_components(reward: DictConfig) -> str:
    """For sweeping `reward.without`: nothing, and then each component that has a weight."""
    parts = [reward[kind] for kind in ("weights", "averaged", "blend")]
    names = [str(name) for part in parts for name, weight in part.items() if weight]
    return ",".join(["null", *dict.fromkeys(names)])


OmegaConf.register_new_resolver("reward_components", reward_components, replace=True)
