"""A run may have several ranks. Each builds the job and runs it; the main process alone reports."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from omegaconf import DictConfig

from rlenvs import UsageError
from rlenvs.core.lifetime import closing_envs
from scrimmage.runtime.console import silence
from scrimmage.runtime.signals import STOP_SIGNALS, stopping_on_signals

T = TypeVar("T")


def world_size() -> int:
    """How many processes `accelerate launch`, or a sweep's SLURM job, has started."""
    if "SUBMITIT_EXECUTOR" in os.environ and "WORLD_SIZE" not in os.environ:
        from submitit.helpers import TorchDistributedEnvironment

        if (job := TorchDistributedEnvironment()).world_size > 1:
            job.export(set_cuda_visible_devices=False, overwrite=True)
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_main() -> bool:
    return world_size() == 1 or os.environ["RANK"] == "0"


def is_distributed(config: DictConfig) -> bool:
    """Any other job is the main process's alone."""
    uses_model = config.mode in ("train", "estimate", "eval") and config.policy == "model"
    return world_size() > 1 and uses_model


@contextmanager
def reporting_and_stopping() -> Iterator[None]:
    """Only the main process prints, and obeys a request to stop. The others end when it does."""
    if is_main():
        with stopping_on_signals():
            yield
        return
    silence()
    for number in STOP_SIGNALS:  # not SIG_IGN, which an environment's subprocess would inherit
        signal.signal(number, lambda *_: None)
    yield


@contextmanager
def joined(config: DictConfig, folder: Path) -> Iterator[Path]:
    """Yields the main process's folder, since each rank's default has its own time in it."""
    if not is_distributed(config):
        yield folder
        return
    from algos import distributed

    distributed.join(config.gpu_tier.device)
    try:
        folder = distributed.on_main(folder.resolve)
        if len({*distributed.all_gather((folder / "config.yaml").exists())}) > 1:
            raise UsageError(f"To resume, every node must see the run at {folder}.")
        yield folder
        distributed.barrier()
    except distributed.RankError as error:  # usually the main process's exit, but not always
        if distributed.is_main():
            raise
        print(f"Rank {distributed.rank()} has stopped: {error.__cause__}", file=sys.stderr)
    else:
        distributed.leave()


def in_turn(config: DictConfig, build: Callable[[], T]) -> T:
    """A rank at a time: building tries the environment, whose server may have only one session."""
    if not is_distributed(config):
        return build()
    from algos import distributed
    from rlenvs.remote._env import disconnect

    for rank in range(distributed.world_size()):
        if rank == distributed.rank():
            with closing_envs():
                built = build()
            disconnect()
        distributed.barrier()
    return built
