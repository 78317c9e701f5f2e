"""The command line: Hydra composes the config, and each mode has its module."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import nan
from multiprocessing import parent_process
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlenvs import UsageError
from rlenvs._errors import MachineError
from scrimmage import _own, _processes, _sweep
from scrimmage._config import build_job, plain, settle_tier
from scrimmage._folder import TRACEBACK, RunFolder
from scrimmage._help import help_asked_for
from scrimmage._job import Job
from scrimmage._mistakes import is_a_mistake, refuse
from scrimmage._records import Launch
from scrimmage._secrets import hidden
from scrimmage._signals import stopping_on_signals
from scrimmage._workers import in_own_process


class _AuditError(Exception):
    """The findings have been shown."""


@hydra.main(config_path="pkg://conf", config_name="config", version_base="1.3")
def _run(config: DictConfig) -> float | None:
    """Returns the held-out score, for a sweeper to optimise."""
    context = HydraConfig.get()
    folder, swept = Path(context.runtime.output_dir), context.mode == RunMode.MULTIRUN
    overrides = OmegaConf.to_container(context.overrides.task)
    launch = Launch(
        overrides=hidden(overrides),
        choices={name: str(each) for name, each in context.runtime.choices.items() if each},
        sweep=Path(context.sweep.dir).resolve().name if swept else None,
        job=context.job.num if swept else None,
    )
    _own.adopt(context.runtime)
    job = partial(_job, config, launch, folder, context.overrides.task)
    if launch.choices["hydra/launcher"] != "joblib" or not parent_process():
        return job()
    try:
        return in_own_process(job)
    except MachineError as error:
        _sweep.record_death(folder, launch, error)
        return nan


def _job(config: DictConfig, launch: Launch, folder: Path, typed: Sequence[str]) -> float | None:
    if _processes.is_follower():
        _remove_if_empty(folder)
        _processes.help_the_leader(settle_tier(config, typed, RunFolder(folder).tier()))
        return None
    built = None
    with stopping_on_signals():
        try:
            if config.mode == "report":
                from scrimmage._ablation import report

                report(config.runs, plain(config)["baseline"])
                return None
            if config.mode == "export":
                from scrimmage._export import export

                export(plain(config)["export"])
                return None
            if launch.sweep is None and launch.choices["hydra/launcher"] != "basic":
                raise UsageError("Hydra uses a launcher only in a sweep. Add -m.")
            if launch.sweep is not None:
                (folder / TRACEBACK).unlink(missing_ok=True)
            _own.require_own_names(HydraConfig.get().runtime, launch.choices)
            config = settle_tier(config, typed, RunFolder(folder).tier())
            with _processes.leading(config):
                built = build_job(config, launch)
                return _carry_out(built, folder)
        except (Exception, SystemExit) as error:
            if launch.sweep is None:
                raise
            may_skip = built is None and _sweep.is_scored(config)
            _sweep.record_failure(folder, launch, error, may_skip=may_skip)
            return nan
        finally:
            _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    """Hydra makes it even when nothing comes to be written."""
    with suppress(OSError):
        folder.rmdir()


def _carry_out(job: Job, folder: Path) -> float | None:
    # Imported late: playing should not wait for the libraries that a report needs.
    if job.settings.mode == "play":
        from scrimmage._play import play

        play(job)
    elif job.settings.mode == "audit":
        from scrimmage._audit import audit

        if not audit(job, folder):
            raise _AuditError("The audit did not pass.")
    elif job.settings.mode == "demos":
        from scrimmage._teaching import write_demos

        write_demos(job, folder)
    elif job.settings.mode == "serve":
        from scrimmage._serve import serve

        serve(job)
    elif job.settings.mode == "fetch":
        from scrimmage._fetch import fetch

        fetch(job)
    else:
        from scrimmage._run import run

        return next(iter(run(job, folder).scores.values())).mean
    return None


def main() -> None:
    show_everything = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print its errors and exit by itself
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL's trainers would report their use
    sys.argv[1:1] = _own.config_flag()
    try:
        if text := help_asked_for(sys.argv[1:]):
            sys.stdout.write(text)
            return
        try:
            _run()
        finally:
            succeeded = _sweep.finish()
    except KeyboardInterrupt:
        sys.exit(130)
    except _AuditError:
        sys.exit(1)
    except Exception as error:
        if show_everything or not is_a_mistake(error):
            raise
        refuse(error)
    if not succeeded:
        sys.exit(1)
