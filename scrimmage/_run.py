"""A run from start to report."""

from contextlib import suppress
from pathlib import Path

from algos._game import ReferencePlayer
from scrimmage._console import say, show_results
from scrimmage._evaluation import evaluate
from scrimmage._folder import RunFolder
from scrimmage._job import Job
from scrimmage._records import Summary
from scrimmage._report import render_report
from scrimmage._verdict import conclude


def run(job: Job, path: Path) -> Summary:
    folder = RunFolder(path)
    summary = folder.earlier_run(job.config)
    if summary and summary.status == "finished":
        say("This run has already finished.")
    else:
        summary = _carry_out(job, folder)
    show_results(summary, path)
    return summary


def _carry_out(job: Job, folder: RunFolder) -> Summary:
    settings, stages, reward = job.settings, None, job.choices["reward"]
    say(f"env={job.choices['env']} decoding={settings.decoding} reward={reward}")
    if job.model:
        from scrimmage._stages import ModelStages  # a reference policy needs no torch

        stages = ModelStages(job, job.model, folder)
    summary = Summary(
        mode=settings.mode,
        env=job.choices["env"],
        level=", ".join(job.levels),
        algo=job.stages[-1].algo if job.stages else None,
        stages=stages.records if stages else [],
        model=job.model.name if job.model else None,
        gpu_tier=job.hardware.name if job.model else None,
        dtype=job.hardware.dtype if job.model else None,
        decoding=settings.decoding,
        reward=reward,
        split=settings.eval.split,
        benchmark=settings.eval.benchmark,
        seed=settings.seed,
    )
    with folder.claim(job.config):
        folder.write_summary(summary)
        try:
            checkpoint = folder.rewind()
            if stages:
                stages.run(checkpoint)
            else:
                player = ReferencePlayer(settings.policy)
                folder.add_episodes(evaluate(job, settings.policy, player))
            episodes, rows = folder.episodes(), folder.metrics()
            finished = conclude(summary, episodes, rows)
            charts = job.arena.new_dialogue().env.charts
            folder.write("report.html", render_report(finished, episodes, rows, job.config, charts))
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            summary.status = "interrupted" if interrupted else "failed"
            summary.error = None if interrupted else f"{type(error).__name__}: {error}"
            with suppress(OSError):  # a full disk must not hide the first error
                folder.write_summary(summary)
            if interrupted:
                say(f"Stopped. To resume, run the same command with hydra.run.dir={folder.path}")
            raise
        folder.write_summary(finished)
    return finished
