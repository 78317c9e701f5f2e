"""The parts of a run that need the model: evaluate, train, evaluate again."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import transformers
from torch.utils.tensorboard import SummaryWriter

from algos._game import ReferencePlayer
from algos._model_player import Decoding, ModelPlayer
from algos._sampler import BatchedSampler
from algos.models import Model
from algos.trainers import _Trainer
from scrimmage._console import progress_bar, say
from scrimmage._evaluation import evaluate, held_out_tasks
from scrimmage._folder import RunFolder
from scrimmage._job import Job, Training


class ModelStages:
    def __init__(self, job: Job, model: Model, folder: RunFolder) -> None:
        self._job, self._settings, self._folder = job, job.settings, folder
        say(f"Loading {model.name}")
        transformers.logging.disable_progress_bar()
        self._model = model._load(job.hardware, job.settings.seed)
        self._has_adapter = model.adapter is not None
        self._references = list(job.arena.new_dialogue().env.policies())
        self._check_context()

    def run(self, checkpoint: dict[str, Any] | None) -> None:
        training = self._job.training
        if checkpoint is None:
            for name in self._references:
                self._folder.add_episodes(evaluate(self._job, name, ReferencePlayer(name), "final"))
            with self._model.network.disable_adapter():
                self._evaluate("untrained")
            if self._has_adapter:
                self._evaluate("initial" if training else "trained")
        if training:
            self._train(training, checkpoint)
            # Not "auto", which would ask the hub whether the vocabulary has changed.
            adapter = self._folder.path / "adapter"
            self._model.network.save_pretrained(adapter, save_embedding_layers=False)
            self._evaluate("trained", self._settings.train.steps)

    def _train(self, training: Training, checkpoint: dict[str, Any] | None) -> None:
        job, folder, train = self._job, self._folder, self._settings.train
        trainer = _Trainer(
            training.algorithm,
            self._model,
            job.arena,
            training.curriculum,
            training.rollout,
            self._decoding(train.temperature, train.top_p),
            seed=self._settings.seed,
            steps=train.steps,
        )
        every = self._settings.eval.every
        if checkpoint:
            trainer.load_state_dict(checkpoint)
            say(f"Resuming after step {trainer.steps_done}")
        else:
            if every and every <= train.steps:
                for name in self._references:
                    folder.add_episodes(evaluate(job, name, ReferencePlayer(name), "periodic"))
                self._validate(0)
            folder.save_checkpoint(trainer.state_dict())

        validation = ""
        with (
            progress_bar("Training", train.steps, trainer.steps_done) as advance,
            self._tensorboard(trainer.steps_done) as tensorboard,
        ):
            for step in range(trainer.steps_done + 1, train.steps + 1):
                row = trainer.step()
                if every and step % every == 0:
                    row["validation_score"] = self._validate(step)
                    validation = f"  validation {row['validation_score']:.3f}"
                folder.add_metrics(row)
                if tensorboard:
                    for name in row.keys() - {"step"}:
                        tensorboard.add_scalar(name, row[name], step)
                if step % train.save_every == 0 or step == train.steps:
                    folder.save_checkpoint(trainer.state_dict())
                advance(step, f"reward {row['reward']:+.3f}{validation}")

    @contextmanager
    def _tensorboard(self, steps_done: int) -> Iterator[SummaryWriter | None]:
        if not self._settings.logger.tensorboard:
            yield None
            return
        with SummaryWriter(self._folder.path / "tensorboard", purge_step=steps_done + 1) as writer:
            yield writer

    def _evaluate(self, policy: str, step: int = 0) -> None:
        with progress_bar(f"Evaluating {policy}", self._settings.eval.episodes) as advance:
            episodes = evaluate(self._job, policy, self._player(), "final", step, advance)
        self._folder.add_episodes(episodes)

    def _validate(self, step: int) -> float:
        episodes = evaluate(self._job, "trained", self._player(), "periodic", step)
        self._folder.add_episodes(episodes)
        return fmean(episode.score for episode in episodes)

    def _check_context(self) -> None:
        """Find prompts that are too long now, on a random episode, rather than hours in."""
        game, player = self._job.arena.start(held_out_tasks(self._job, "final")[0]), self._player()
        while game.ending is None:
            player.prompt(game)
            game.play(ReferencePlayer("random").reply([game], [len(game.turns)])[0])

    def _player(self) -> ModelPlayer:
        decoding = self._decoding(self._settings.eval.temperature)
        return ModelPlayer(self._model, BatchedSampler(self._model), decoding)

    def _decoding(self, temperature: float, top_p: float = 1.0) -> Decoding:
        constrained = self._settings.decoding == "constrained"
        return Decoding(constrained, temperature, top_p, self._settings.max_reply_tokens)
