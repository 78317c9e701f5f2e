"""The parts of a run that need the model: evaluate, then train and evaluate stage by stage."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from algos.distributed import broadcast, is_main, on_main, world_size
from algos.models import Model
from algos.models.loading import save_model
from algos.rollouts.model_agent import Decoding, ModelAgent
from algos.sampling import RemoteSampler
from algos.sampling.data_parallel import on_all_ranks, sampling_round
from algos.trainers.base import Trainer
from rlenvs import UsageError
from scrimmage.analysis.scores import independent_scores
from scrimmage.config.instantiate import naming_errors
from scrimmage.config.job import Job, Stage
from scrimmage.runtime.console import progress_bar, say
from scrimmage.store.files import replacing_files
from scrimmage.store.partial_evaluation import PartialEvaluations
from scrimmage.store.prompting import Prompting
from scrimmage.store.records import StageRecord
from scrimmage.store.rollouts import RolloutLog
from scrimmage.store.run_folder import RunFolder
from scrimmage.training.checkpoints import Checkpoints, read_state
from scrimmage.training.evaluation import Evaluation, episode_count, of_baselines
from scrimmage.training.loading import load
from scrimmage.training.loop import TrainingLoop, is_saved
from scrimmage.training.monitor import Monitor
from scrimmage.training.preflight import check_context

T = TypeVar("T")


class ModelStages:
    """Building one loads the model and finds every error that it can. It writes nothing.

    Every rank builds one, and calls `rewind` and `run`.
    """

    def __init__(self, job: Job, spec: Model, folder: RunFolder) -> None:
        assert job.new_sampler
        self._job, self._settings, self._folder, self._spec = job, job.settings, folder, spec
        self._checkpoints = Checkpoints(folder)
        self._checkpoint: dict[str, Any] | None = None
        self._partial: PartialEvaluations | None = None
        self.model = load(spec, job)
        with naming_errors("sampler"):
            self._sampler = job.new_sampler(self.model)
        constrained, temperature = (
            job.settings.decoding == "constrained",
            job.settings.eval.temperature,
        )
        decoding = Decoding(constrained, temperature, max_tokens=job.settings.max_reply_tokens)
        self._agent = ModelAgent(self.model, on_all_ranks(self._sampler), decoding, world_size())
        try:
            self.trainers = {stage.name: self._trainer(stage) for stage in job.stages}
            self.records = on_main(lambda: [self._record(stage) for stage in job.stages])
            on_main(lambda: check_context(job, self._agent, self.records))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if isinstance(self._sampler, RemoteSampler) and is_main():
            self._sampler.close()

    def run(self, monitor: Monitor | None) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is None:
            self._evaluate_before_training()
        parts = (self._settings, self.records, self._folder, self._checkpoints, monitor)
        loop = TrainingLoop(*parts, self._validate, save_weights=self._save)
        first = checkpoint["stage"] if checkpoint else 0
        for number, stage in list(enumerate(self._job.stages))[first:]:
            # Popped, so that a finished stage's optimiser is freed.
            loop.train_stage(number, self.trainers.pop(stage.name), checkpoint)
            checkpoint, last = None, stage is self._job.stages[-1]
            step = sum(record.steps for record in self.records[: number + 1])
            self._evaluate("trained" if last else f"after_{stage.name}", step)

    def require_checkpoint(self, step: int) -> None:
        if step and not self._checkpoints.has(step):
            raise UsageError(
                f"The checkpoint of step {step} is gone, so the run cannot be extended. Go on from "
                "model.adapter in another folder."
            )

    def rewind(self) -> None:
        if (newest := on_main(self._rewind_folder)) and not is_main():
            self._checkpoint = read_state(newest)

    def _rewind_folder(self) -> Path | None:
        self._checkpoint = self._checkpoints.rewind()
        step = len(self._folder.metrics())
        self._partial = PartialEvaluations(self._folder, step)
        RolloutLog(self._folder).rewind(step)
        return self._checkpoints.newest()

    def _trainer(self, stage: Stage) -> Trainer:
        if stage.engine is None:
            return stage.algorithm.trainer(stage.setup, self.model, self._sampler)
        return stage.engine.trainer(
            stage.algorithm,
            stage.setup,
            self.model,
            source=self._spec,
            folder=self._folder.path / "checkpoints" / f"trl_{stage.name}",
            saves_at=partial(is_saved, self._settings),
        )

    def _record(self, stage: Stage) -> StageRecord:
        trainer = self.trainers[stage.name]
        for note in trainer.notes:
            say(f"The stage {stage.name} {note}.")
        levels = list(dict.fromkeys(stage.setup.task_sampler.curriculum.levels))
        method = stage.algorithm.describe(stage.setup)
        return StageRecord(
            name=stage.name, algo=stage.algo, steps=trainer.steps, levels=levels, method=method
        )

    def _evaluate_before_training(self) -> None:
        job, folder, every = self._job, self._folder, self._settings.eval.every
        baselines = of_baselines(job, self._partial) if is_main() else []
        for baseline in baselines:
            folder.add_episodes(baseline.final())
        with self.model.network.disable_adapter() if self._spec.adapter else nullcontext():
            self._evaluate("untrained")
        if self._spec.adapter:
            self._evaluate("initial" if job.stages else "trained")
        if every and every <= sum(record.steps for record in self.records):
            for baseline in baselines:
                folder.add_episodes(baseline.validation())
            self._validate(0)

    def _evaluate(self, policy: str, step: int = 0) -> None:
        def evaluate(agent: ModelAgent) -> None:
            with progress_bar(f"Evaluating {policy}", episode_count(self._job)) as advance:
                evaluation = Evaluation(self._job, policy, agent, step, self._partial)
                self._folder.add_episodes(evaluation.final(advance) + evaluation.probes())

        self.with_agent(evaluate)

    def _validate(self, step: int) -> float:
        partial = None if step else self._partial  # a later one comes before its step's checkpoint

        def validate(agent: ModelAgent) -> float:
            episodes = Evaluation(self._job, "trained", agent, step, partial).validation()
            self._folder.add_episodes(episodes)
            return fmean(independent_scores(episodes))

        return self.with_agent(validate)

    def with_agent(self, work: Callable[[ModelAgent], T]) -> T:
        """The main process does the work, and every rank samples for it."""
        sampler = self._agent.sampler
        broadcast(self.model.trainable().values())  # after TRL, only the main one may have them

        def with_current_weights() -> T:
            sampler.sync_weights()
            result = work(self._agent)
            sampler.sleep()
            return result

        return sampling_round(sampler, with_current_weights)

    def _save(self, prefix: str = "") -> None:
        name = "model" if self._spec.full_finetune else "adapter"
        with replacing_files(self._folder.path / f"{prefix}{name}") as path:
            save_model(self.model, path)
            Prompting.of(self._job.config).write(path)
