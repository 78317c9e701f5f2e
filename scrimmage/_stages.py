"""The parts of a run that need the model: evaluate, then train and evaluate stage by stage."""

from contextlib import nullcontext, suppress
from math import ceil
from statistics import fmean
from typing import TYPE_CHECKING, Any

from algos._game import ReferencePlayer
from algos._model_player import Decoding, ModelPlayer
from algos._reinforcement import ReinforcementTrainer
from algos._sampler import BatchedSampler
from algos.models import Model
from algos.trainers import Supervised
from rlenvs import Task
from scrimmage._checkpoints import Checkpoints
from scrimmage._console import progress_bar, say
from scrimmage._evaluation import evaluate, probe, validate
from scrimmage._folder import RunFolder
from scrimmage._job import Job, Stage
from scrimmage._loading import load
from scrimmage._records import StageRecord, best_step
from scrimmage._teaching import gather_demos
from scrimmage._tracking import Trackers

if TYPE_CHECKING:
    from algos._supervised import SupervisedTrainer


class ModelStages:
    """Making one finds every mistake that it can, and writes nothing."""

    def __init__(self, job: Job, model: Model, folder: RunFolder) -> None:
        self._job, self._settings, self._folder, self._spec = job, job.settings, folder, model
        self._checkpoints = Checkpoints(folder)
        self._checkpoint: dict[str, Any] | None = None
        self._references = list(job.arena.new_dialogue().env.policies())
        demos = {
            stage.name: gather_demos(
                job.settings.demos,
                stage.course,
                (stage.algorithm.steps or stage.steps) * stage.algorithm.batch_size,
            )
            for stage in job.stages
            if isinstance(stage.algorithm, Supervised)
        }
        self._model = load(model, job)
        self._check_context()
        self._data = {}
        for name, each in demos.items():
            from algos._supervised import tokenise  # TRL is slow to import

            constrained = self._settings.decoding == "constrained"
            self._data[name] = tokenise(self._model, each, constrained=constrained)
        self.records = [self._record(stage) for stage in job.stages]

    def _record(self, stage: Stage) -> StageRecord:
        steps, algorithm = stage.steps, stage.algorithm
        if isinstance(algorithm, Supervised):
            turns = (algorithm.epochs or 0) * len(self._data[stage.name])
            steps = algorithm.steps or ceil(turns / algorithm.batch_size) or steps
            if (used := steps * algorithm.batch_size) < (given := len(self._data[stage.name])):
                say(f"The stage {stage.name} has steps for {used} of its {given} demonstrations.")
        levels = list(dict.fromkeys(stage.course.curriculum.levels))
        return StageRecord(name=stage.name, algo=stage.algo, steps=steps, levels=levels)

    def rewind(self) -> None:
        self._checkpoint = self._checkpoints.rewind()

    def run(self, trackers: Trackers) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is None:
            self._evaluate_before()
        first = checkpoint["stage"] if checkpoint else 0
        for number, stage in list(enumerate(self._job.stages))[first:]:
            saved = checkpoint["trainer"] if checkpoint and number == first else None
            self._train(number, saved, trackers)
            last = stage is self._job.stages[-1]
            if last:
                self._save()
            name = "trained" if last else f"after_{stage.name}"
            self._evaluate(name, self._steps_before(number + 1))

    def _evaluate_before(self) -> None:
        job, folder, every = self._job, self._folder, self._settings.eval.every
        for name in self._references:
            folder.add_episodes(evaluate(job, name, ReferencePlayer(name)))
        with self._model.network.disable_adapter() if self._spec.adapter else nullcontext():
            self._evaluate("untrained")
        if self._spec.adapter:
            self._evaluate("initial" if job.stages else "trained")
        if every and every <= self._steps_before(len(job.stages)):
            for name in self._references:
                folder.add_episodes(validate(job, name, ReferencePlayer(name)))
            self._validate(0)

    def _train(self, number: int, saved: dict[str, Any] | None, trackers: Trackers) -> None:
        every, record, rows = (
            self._settings.eval.every,
            self.records[number],
            self._folder.metrics(),
        )
        trainer, before = self._trainer(number), self._steps_before(number)
        best, validation = best_step(rows), ""

        def hold() -> None:
            state = {"stage": number, "trainer": trainer.state_dict()}
            self._checkpoints.hold(before + trainer.steps_done, state)

        def after_step(figures: dict[str, float]) -> None:
            nonlocal best, validation
            step = before + trainer.steps_done
            rows.append(row := {"step": step, "stage": number, **figures})
            if every and step % every == 0:
                row["validation_score"] = self._validate(step)
                validation = f"  validation {row['validation_score']:.3f}"
            if improved := "validation_score" in row and best_step(rows) == step:
                self._save("best_")
            self._folder.add_metrics(row)
            hold()
            best = step if improved else best
            if improved or step % self._settings.train.save_every == 0:
                self._checkpoints.save(best)
            trackers.log(row)
            shown = next((f"{key} {row[key]:+.3f}" for key in ("reward", "loss") if key in row), "")
            advance(trainer.steps_done, shown + validation)

        if saved:
            trainer.load_state_dict(saved)
            say(f"Resuming after step {before + trainer.steps_done}")
        else:
            hold()
            self._checkpoints.save(best)
        title = "Training" if len(self.records) == 1 else f"Training {record.name}"
        try:
            with progress_bar(title, record.steps, trainer.steps_done) as advance:
                trainer.run(after_step)
        except BaseException:
            with suppress(OSError, RuntimeError):  # a full disk must not hide the first error
                self._checkpoints.save(best)
            raise
        self._checkpoints.save(best)

    def _trainer(self, number: int) -> "ReinforcementTrainer | SupervisedTrainer":
        stage, steps, train = (
            self._job.stages[number],
            self.records[number].steps,
            self._settings.train,
        )
        if isinstance(stage.algorithm, Supervised):
            from algos._supervised import SupervisedTrainer

            data, seed = self._data[stage.name], self._settings.seed
            return SupervisedTrainer(stage.algorithm, self._model, data, seed=seed, steps=steps)
        return ReinforcementTrainer(
            stage.algorithm,
            self._model,
            stage.course,
            stage.rollout,
            self._decoding(train.temperature, train.top_p),
            steps=steps,
            steps_before=self._steps_before(number),
        )

    def _steps_before(self, number: int) -> int:
        return sum(record.steps for record in self.records[:number])

    def _save(self, prefix: str = "") -> None:
        network, path = self._model.network, self._folder.path
        if self._spec.full_finetune:
            network.save_pretrained(path / f"{prefix}model")
            self._model.chat.tokenizer.save_pretrained(path / f"{prefix}model")
        else:  # not "auto", which would ask the hub whether the vocabulary has changed
            network.save_pretrained(path / f"{prefix}adapter", save_embedding_layers=False)

    def _evaluate(self, policy: str, step: int = 0) -> None:
        job, player = self._job, self._player()
        count = self._settings.eval.episodes * len(job.levels)
        with progress_bar(f"Evaluating {policy}", count) as advance:
            episodes = evaluate(job, policy, player, step, advance)
            self._folder.add_episodes(episodes + probe(job, policy, player, step))

    def _validate(self, step: int) -> float:
        episodes = validate(self._job, "trained", self._player(), step)
        self._folder.add_episodes(episodes)
        return fmean(episode.score for episode in episodes)

    def _check_context(self) -> None:
        """Find prompts that are too long now, on random episodes, rather than hours in."""
        job, player = self._job, self._player()
        trained = [level for stage in job.stages for level in stage.course.curriculum.levels]
        for level in dict.fromkeys([*job.levels, *trained]):
            game = job.arena.start(Task(level, 0))
            while game.ending is None:
                player.prompt(game)
                game.play(ReferencePlayer("random").reply([game], [len(game.turns)])[0])

    def _player(self) -> ModelPlayer:
        decoding = self._decoding(self._settings.eval.temperature)
        return ModelPlayer(self._model, BatchedSampler(self._model), decoding)

    def _decoding(self, temperature: float, top_p: float = 1.0) -> Decoding:
        constrained = self._settings.decoding == "constrained"
        return Decoding(constrained, temperature, top_p, self._settings.max_reply_tokens)
