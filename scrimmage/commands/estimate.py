"""mode=estimate: time a few steps, and predict a run's or a sweep's time and peak memory."""

import json
import resource
import sys
from collections.abc import Callable
from contextlib import closing
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

from pydantic import BaseModel

from scrimmage.config.job import Job
from scrimmage.runtime import ranks
from scrimmage.runtime.console import duration, say, show_table
from scrimmage.store.files import write_text
from scrimmage.store.run_folder import RunFolder
from scrimmage.store.settings import result_settings
from scrimmage.training.evaluation import Evaluation, episode_count, of_baselines, validation_tasks

_FILE = "estimate.json"
_STEPS = 4  # of each stage. The first warms up, and is not counted


class _Estimate(BaseModel):
    format: int = 1
    seconds: dict[str, float]  # by phase
    memory_gb: float
    gpu_memory_gb: float | None

    def memory(self) -> str:
        on_gpu = f", and {self.gpu_memory_gb:.1f} GB on the GPU" if self.gpu_memory_gb else ""
        return f"{self.memory_gb:.1f} GB of memory at its peak{on_gpu}"


_by_settings: dict[str, _Estimate] = {}  # a sweep's seeds are timed once


def estimate(job: Job, path: Path) -> None:
    key = json.dumps([job.launch.sweep, result_settings(job.config) | {"seed": 0}])
    found = _by_settings[key] = (job.launch.sweep and _by_settings.get(key)) or _measure(job)
    if not ranks.is_main():
        return
    path.mkdir(parents=True, exist_ok=True)
    write_text(path / _FILE, found.model_dump_json(indent=2))
    show_table(None, ["phase", "time"], [[k, duration(each)] for k, each in found.seconds.items()])
    say(
        f"The run should take {duration(sum(found.seconds.values()))}, with {found.memory()}.",
        "bold",
    )
    say("It will take more of both if replies or episodes grow longer as the model learns.")


def show_total(sweep: Path) -> None:
    found = [_Estimate.model_validate_json(file.read_bytes()) for file in sweep.rglob(_FILE)]
    if found:
        total = duration(sum(sum(each.seconds.values()) for each in found))
        largest = max(found, key=lambda each: (each.gpu_memory_gb or 0, each.memory_gb))
        say(
            f"The sweep's {len(found)} runs should take {total} in all, the largest with "
            f"{largest.memory()}.",
            "bold",
        )


def _measure(job: Job) -> _Estimate:
    import torch  # here, since the process that totals a sweep needs none of it

    from algos.distributed import on_main
    from scrimmage.training.stages import ModelStages

    assert job.model
    on_gpu, began = job.hardware.device == "cuda", perf_counter()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    with (
        TemporaryDirectory() as scratch,
        closing(ModelStages(job, job.model, RunFolder(Path(scratch)))) as stages,
    ):
        seconds = {"loading": perf_counter() - began}
        baselines = on_main(lambda: _timed(lambda: [x.validation() for x in of_baselines(job)]))
        validation = stages.with_agent(
            lambda agent: _timed(Evaluation(job, "untrained", agent).validation)
        )
        steps = 0
        for record in stages.records:
            trainer, times = stages.trainers.pop(record.name), [perf_counter()]
            trainer.start(steps, None)
            with closing(trainer.train(0)) as training:
                times += [perf_counter() for _ in islice(training, _STEPS)]
            each_step = [end - start for start, end in pairwise(times)]
            named = f" ({record.name})" * (record.name != record.algo)
            seconds[f"{record.steps} steps of {record.algo}{named}"] = (
                fmean(each_step[1:] or each_step) * record.steps
            )
            steps += record.steps
    scale = episode_count(job) / len(validation_tasks(job))
    models = 1 + bool(job.model.adapter) + len(job.stages)
    seconds["evaluation"] = scale * (baselines + models * validation)
    if (every := job.settings.eval.every) and every <= steps:
        seconds["validation"] = baselines + (1 + steps // every) * validation
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return _Estimate(
        seconds=seconds,
        memory_gb=peak / (2**30 if sys.platform == "darwin" else 2**20),
        gpu_memory_gb=torch.cuda.max_memory_reserved() / 2**30 if on_gpu else None,
    )


def _timed(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return perf_counter() - began
