"""The command line: Hydra composes the config, and a table says which function runs each mode."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from math import nan
from multiprocessing import parent_process
from pathlib import Path
from pkgutil import resolve_name

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlenvs import UsageError
from rlenvs.core.errors import MachineError
from rlenvs.core.lifetime import closing_envs
from scrimmage.commands import CommandFailedError
from scrimmage.config import user_dir
from scrimmage.config.builder import build_job, check_early, plain, resolve_tier
from scrimmage.config.errors import is_usage_error, refuse
from scrimmage.config.job import Job
from scrimmage.config.resume.stored_run import StoredRun
from scrimmage.runtime import ranks
from scrimmage.runtime.console import say
from scrimmage.runtime.secrets import hidden
from scrimmage.store.records import Launch
from scrimmage.store.run_folder import TRACEBACK, RunFolder
from scrimmage.store.settings import flatten
from scrimmage.sweep import callback as sweep
from scrimmage.sweep.progress import progress
from scrimmage.sweep.workers import in_own_process

# By name, so that a mode imports only what it needs. These take a job and its folder.
MODES = {
    "train": "scrimmage.training.run:run",
    "eval": "scrimmage.training.run:run",
    "estimate": "scrimmage.commands.estimate:estimate",
    "play": "scrimmage.commands.play:play",
    "audit": "scrimmage.commands.audit.command:audit",
    "demos": "scrimmage.commands.demos:write_demos",
    "fetch": "scrimmage.commands.fetch:fetch",
    "serve": "scrimmage.commands.serve.command:serve",
}
# These read finished runs, and take the config's keys that are named here, and the run folder.
READING_MODES = {
    "report": ("scrimmage.report.ablation.write:report", "runs", "baseline"),
    "export": ("scrimmage.commands.export.command:export", "export"),
}


def main() -> None:
    """Exits with 2 for an error in the settings, 1 for a failure, or 128 plus a signal's number."""
    show_everything = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print its errors and exit by itself
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL's trainers would report their use
    sys.argv[1:] = [*user_dir.config_flag(), *user_dir.naming_models(sys.argv[1:])]
    try:
        try:
            _hydra_entry()
        finally:
            succeeded = sweep.finish(_show_estimates)
    except KeyboardInterrupt:
        sys.exit(130)
    except CommandFailedError:
        sys.exit(1)
    except Exception as error:
        if show_everything or not is_usage_error(error):
            raise
        refuse(error)
    if not succeeded:
        sys.exit(1)


@hydra.main(config_path="pkg://conf", config_name="config", version_base="1.3")
def _hydra_entry(config: DictConfig) -> float | None:
    """Returns the held-out score, for a sweeper to optimise."""
    context = HydraConfig.get()
    folder, swept = Path(context.runtime.output_dir), context.mode == RunMode.MULTIRUN
    own_files = user_dir.own_files(context.runtime)
    launch = Launch(
        overrides=hidden(OmegaConf.to_container(context.overrides.task)),
        choices={name: str(each) for name, each in context.runtime.choices.items() if each},
        sweep=Path(context.sweep.dir).resolve().name if swept else None,
        job=context.job.num if swept else None,
        includes={name: str(each.get("defaults", [])) for name, each in own_files.items()},
    )
    user_dir.adopt(context.runtime)
    arguments = (config, launch, folder, context.overrides.task)
    if launch.choices["hydra/launcher"] != "joblib" or not parent_process():
        return run_job(*arguments)
    try:
        return in_own_process(lambda: run_job(*arguments), Path(context.sweep.dir))
    except MachineError as error:
        sweep.record_death(folder, launch, error)
        return nan


def run_job(config: DictConfig, launch: Launch, folder: Path, typed: Sequence[str]) -> float | None:
    if not ranks.is_main():
        _remove_if_empty(folder)
        if not ranks.is_distributed(config):
            return None
    job = summary = None
    with ranks.reporting_and_stopping():
        try:
            if config.mode in READING_MODES:
                command, *keys = READING_MODES[config.mode]
                resolve_name(command)(*map(plain(config).get, keys), folder)
                return None
            if ranks.is_main():
                _begin(config, launch, folder)
            config = resolve_tier(config, typed, RunFolder(folder).tier())
            with ranks.joined(config, folder) as shared, closing_envs():
                job = ranks.in_turn(config, lambda: _build(config, launch, RunFolder(shared)))
                summary = resolve_name(MODES[job.settings.mode])(job, shared)
            return next(iter(summary.scores.values())).mean if summary else None
        except (Exception, SystemExit) as error:
            if launch.sweep is None or not ranks.is_main():
                raise
            may_skip = job is None and sweep.is_scored(config)
            sweep.record_failure(folder, launch, error, may_skip=may_skip)
            return nan
        finally:
            _remove_if_empty(folder)


def _begin(config: DictConfig, launch: Launch, folder: Path) -> None:
    if launch.sweep is not None:
        (folder / TRACEBACK).unlink(missing_ok=True)
    elif launch.choices["hydra/launcher"] != "basic":
        raise UsageError("Hydra uses a launcher only in a sweep. Add -m.")
    if sweep.is_scored(config):
        place = launch.job is not None and progress(HydraConfig.get().sweep.dir, launch.job)
        say(f"{place or 'Run folder'}: {folder}")
    if not RunFolder(folder).has_run():  # or its stored settings would count
        with closing_envs():
            check_early(config, launch)


def _build(config: DictConfig, launch: Launch, folder: RunFolder) -> Job:
    runtime = HydraConfig.get().runtime
    user_dir.require_own_names(runtime, launch.choices)
    if not (sweep.is_scored(config) and folder.has_run()):
        return build_job(config, launch)
    own = [setting for each in user_dir.own_files(runtime).values() for setting in flatten(each)]
    return build_job(config, launch, StoredRun(folder, launch, own))


def _show_estimates(folder: Path) -> None:
    resolve_name("scrimmage.commands.estimate:show_total")(folder)


def _remove_if_empty(folder: Path) -> None:
    """Hydra makes it even when nothing comes to be written."""
    with suppress(OSError):
        folder.rmdir()
