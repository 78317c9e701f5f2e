"""The loop around a trainer's steps: log each, validate some, and save checkpoints."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from algos.learner.batch import Metrics
from algos.trainers.base import Rollouts, Trainer
from scrimmage.config.settings import Settings
from scrimmage.runtime.console import progress_bar, say
from scrimmage.runtime.signals import save_on_the_way_out
from scrimmage.store.records import StageRecord, best_step
from scrimmage.store.run_folder import RunFolder
from scrimmage.training.checkpoints import Checkpoints
from scrimmage.training.monitor import Monitor


def is_validated(settings: Settings, step: int) -> bool:
    return settings.eval.every is not None and step % settings.eval.every == 0


def is_saved(settings: Settings, step: int) -> bool:
    return step % settings.train.save_every == 0 or is_validated(settings, step)


def _headline(row: Mapping[str, float]) -> str:
    forms = {"reward": "reward {:+.3f}"} if "reward" in row else {"loss": "loss {:.3f}"}
    forms |= {"entropy": "entropy {:.2f}", "kl": "KL {:.3f}", "reply_tokens": "length {:.0f}"}
    return "  ".join(form.format(row[key]) for key, form in forms.items() if key in row)


class _Logged(NamedTuple):
    """The last step that is wholly in the logs. It is replaced in one atomic assignment."""

    steps_done: int  # within the stage
    log_sizes: dict[str, int]
    best_step: int | None


@dataclass(frozen=True)
class TrainingLoop:
    settings: Settings
    stages: list[StageRecord]
    folder: RunFolder
    checkpoints: Checkpoints
    monitor: Monitor | None  # None on all but the main process, which alone logs and saves
    validate: Callable[[int], float]
    save_weights: Callable[[str], None]  # for others to load, under a name with this prefix

    def train_stage(self, stage: int, trainer: Trainer, checkpoint: dict[str, Any] | None) -> None:
        before = sum(each.steps for each in self.stages[:stage])
        trainer.start(before, checkpoint and checkpoint["trainer"])
        done = checkpoint["steps_done"] if checkpoint else 0
        with (
            closing(trainer.train(done)) as steps,
            self._recording(stage, before, trainer, checkpoint) as record,
        ):
            for step, metrics in enumerate(steps, before + done + 1):
                if is_validated(self.settings, step):
                    record(step, metrics | {"validation_score": self.validate(step)})
                else:
                    record(step, metrics)

    @contextmanager
    def _recording(
        self, stage: int, before: int, trainer: Trainer, checkpoint: dict[str, Any] | None
    ) -> Iterator[Callable[[int, Metrics], None]]:
        """Yields a function that logs a step and, when due, saves it. An error saves the last."""
        if not (monitor := self.monitor):
            yield lambda step, metrics: None
            return
        done, rows = checkpoint["steps_done"] if checkpoint else 0, self.folder.metrics()
        logged = _Logged(done, self.folder.log_sizes(), best_step(rows))
        saved, validation = logged if checkpoint else None, ""

        def save_weights(step: int) -> None:
            self.save_weights("")
            monitor.saved_weights(step)

        def save() -> None:
            nonlocal saved
            if saved is not logged and (own := trainer.state_dict(logged.steps_done)) is not None:
                state = {"stage": stage, "steps_done": logged.steps_done, "trainer": own}
                step = before + logged.steps_done
                self.checkpoints.save(step, state, logged.log_sizes, logged.best_step)
                if logged.steps_done:
                    save_weights(step)
                saved = logged

        def record(step: int, metrics: Metrics) -> None:
            nonlocal logged, validation
            done, best = step - before, logged.best_step
            rows.append(row := {"step": step, "stage": stage, **metrics})
            if is_validated(self.settings, step):
                validation = f"  validation {row['validation_score']:.3f}"
                if (best := best_step(rows)) == step:
                    self.save_weights("best_")
            self.folder.add_metrics(row)
            monitor.log_rollouts(step, getattr(trainer, "rollouts", Rollouts()))
            logged = _Logged(done, self.folder.log_sizes(), best)
            if is_saved(self.settings, step) or done == trainer.steps:
                save()
            bar(done, _headline(row) + validation)
            monitor.log_step(rows)

        if checkpoint:
            say(f"Resuming after step {before + done}")
            if done == trainer.steps:  # it may have been killed between the two
                save_weights(before + done)
        save()
        title = "Training" if len(self.stages) == 1 else f"Training {self.stages[stage].name}"
        with progress_bar(title, trainer.steps, done) as bar:
            try:
                yield record
            except BaseException:
                save_on_the_way_out(save)
                raise
