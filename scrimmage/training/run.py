"""A run from start to report."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from algos.rollouts.runner import BaselineAgent
from scrimmage.analysis.verdict import conclude
from scrimmage.config.job import Job
from scrimmage.report.html import render_report
from scrimmage.report.terminal import show_results
from scrimmage.runtime import ranks
from scrimmage.runtime.console import say, warn
from scrimmage.runtime.heartbeat import heartbeat
from scrimmage.runtime.secrets import hidden
from scrimmage.runtime.signals import save_on_the_way_out
from scrimmage.store.partial_evaluation import PartialEvaluations
from scrimmage.store.records import StageRecord, Summary, key_of
from scrimmage.store.rollouts import RolloutLog
from scrimmage.store.run_folder import EVALUATING, TRACEBACK, RunFolder
from scrimmage.training.api_agent import evaluate_api
from scrimmage.training.evaluation import Evaluation
from scrimmage.training.forks import broken_forks
from scrimmage.training.monitor import Monitor
from scrimmage.training.sources import changed_sources, record_sources, unfinished_sources
from scrimmage.training.trackers import Trackers


def run(job: Job, path: Path) -> Summary | None:
    """Evaluate, train, evaluate again, and write the report. A finished run is only shown.

    Of ranks that train, only the main process gets the summary.
    """
    folder = RunFolder(path)
    if not job.resumes:
        folder.require_unused()
    earlier = folder.summary_so_far()
    if earlier and earlier.status == "finished" and not job.extends:
        say("This run has already finished.")
        noticed = [*changed_sources(job, folder), *_lost_rows(earlier, folder)]
        earlier.warnings += [each for each in noticed if each not in earlier.warnings]
        show_results(earlier, path)
        return earlier
    say(f"env={job.choices['env']} decoding={job.settings.decoding} reward={job.choices['reward']}")
    for stage in job.stages if ranks.is_main() else ():
        if method := stage.algorithm.describe(stage.setup):
            say(f"algo={stage.algo}: {method}")
    with _saying_how_to_resume(job, path), heartbeat(), ExitStack() as stack:
        stages = None
        if job.model:
            from scrimmage.training.stages import ModelStages  # a baseline policy needs no torch

            stages = stack.enter_context(closing(ModelStages(job, job.model, folder)))
        if stages and not ranks.is_main():  # the rest is the run folder's upkeep
            stages.rewind()
            stages.run(monitor=None)
            return None
        if stages and job.extends:
            stages.require_checkpoint(earlier.steps if earlier else 0)
        summary = _opening_summary(job, stages.records if stages else [])
        for warning in (
            *changed_sources(job, folder),
            *unfinished_sources(job),
            *broken_forks(job),
        ):
            summary.warnings.append(warning)
            warn(warning)
        summary.steps = earlier.steps if earlier else 0  # of the weights in the folder
        opening = summary.model_copy(deep=True)  # without the warnings that training adds
        write_report = partial(_write_report, job, folder)
        claim = folder.claim(
            job.config | job.provenance, job.launch, resuming=job.resumes, opening=summary
        )
        with claim, _recording_a_stop(summary, folder, write_report):
            folder.write_summary(summary)
            if not job.resumes:
                record_sources(job, folder)
            if job.extends:
                _note_extension(job, folder)
            (stages.rewind if stages else folder.cut_logs)()
            with closing(Trackers(job, folder)) as trackers:
                if stages:
                    stages.run(Monitor(job, folder, summary, trackers, write_report))
                elif job.api:
                    opening.requests = evaluate_api(job, job.api, folder)
                else:
                    policy, kept = job.settings.policy, PartialEvaluations(folder)
                    evaluation = Evaluation(job, policy, BaselineAgent(policy), partial=kept)
                    folder.add_episodes(evaluation.final())
                episodes = folder.episodes()
                finished = conclude(opening, episodes, folder.metrics())
                write_report(finished)
                trackers.conclude(finished, episodes)
            folder.write_summary(finished)
            for name in (TRACEBACK, EVALUATING):
                (folder.path / name).unlink(missing_ok=True)
    show_results(finished, path)
    return finished


def _lost_rows(finished: Summary, folder: RunFolder) -> list[str]:
    """Training again to remake a log would put finished weights at risk."""
    logged = 0
    with suppress(OSError, ValueError):
        logged = len(folder.metrics())
    lost = f"metrics.jsonl is damaged: {logged} of its {finished.steps} rows can be read."
    return [f"{lost} The scores and weights stand."] * (logged < finished.steps)


def _note_extension(job: Job, folder: RunFolder) -> None:
    steps, launch = job.settings.train.steps, folder.launch()
    others = [each for each in launch.overrides if key_of(each) != "train.steps"]
    launch.overrides = [*others, f"train.steps={steps}"]
    folder.write("launch.json", launch.model_dump_json(indent=2))
    say(
        f"Extending the run to train.steps={steps}, with its optimiser and reference model. The "
        "learning rate now follows the schedule of that length, so one that had decayed rises."
    )


def _opening_summary(job: Job, stages: list[StageRecord]) -> Summary:
    return Summary(
        mode=job.settings.mode,
        env=job.choices["env"],
        level=", ".join(job.levels),
        algo=job.stages[-1].algo if job.stages else None,
        stages=stages,
        model=job.model.name if job.model else job.api.model if job.api else None,
        gpu_tier=job.hardware.name if job.model else None,
        dtype=job.hardware.dtype if job.model else None,
        decoding=job.settings.decoding,
        reward=job.choices["reward"],
        split=job.settings.eval.split,
        benchmark=job.settings.eval.benchmark,
        seed=job.settings.seed,
        samples=job.settings.eval.samples,
        pass_score=job.settings.eval.pass_score,
        warnings=list(job.env_factory.new_dialogue().env._settings_warnings),
    )


def _write_report(job: Job, folder: RunFolder, summary: Summary) -> None:
    logs, charts = (folder.episodes(), folder.metrics()), job.env_factory.new_dialogue().env.charts
    groups = list(RolloutLog(folder).groups())
    folder.write("report.html", render_report(summary, *logs, job.config, charts, groups))


@contextmanager
def _saying_how_to_resume(job: Job, path: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        where = f"sweep.dir={path.parent}" if job.launch.sweep else f"run.dir={path}"
        again = f"command with hydra.{where}" if "hydra/launcher" in job.choices else "call"
        say(f"Stopped. To resume, run the same {again}")
        raise


@contextmanager
def _recording_a_stop(
    summary: Summary, folder: RunFolder, write_report: Callable[[Summary], None]
) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt)
        summary.status = "interrupted" if interrupted else "failed"
        summary.error = None if interrupted else hidden(f"{type(error).__name__}: {error}")
        save_on_the_way_out(lambda: folder.write_summary(summary))
        if summary.steps:
            say(
                f"The weights of step {summary.steps} are saved. To use them as they are: "
                f"mode=export export.run={folder.path}"
            )
        with suppress(Exception):  # it must not hide the error that stopped the run
            write_report(summary)
        raise
