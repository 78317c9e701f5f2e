"""Reinforcement learning from top to bottom: play, estimate advantages, update."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import count
from math import cos, pi
from random import Random
from time import perf_counter
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from algos._game import Arena, Game, Reply
from algos._language_model import LanguageModel
from algos._learner import Learner
from algos._metrics import describe_groups
from algos._model_player import Decoding, ModelPlayer
from algos._sampler import BatchedSampler
from algos.advantages import Estimator
from algos.curricula import Curriculum
from algos.losses import Loss
from algos.rollouts import Branches, Episodes
from rlenvs import Task
from rlenvs._chance import derive_seed, episode_seed
from rlenvs._errors import CHECKED

__all__ = ["PolicyGradient"]

_MAX_SKIPS_IN_A_ROW = 3


@dataclass(frozen=True, config=CHECKED)
class PolicyGradient:
    """An RL algorithm: an advantage estimator and a loss, over the one learner."""

    advantage: Estimator
    loss: Loss
    epochs: PositiveInt  # optimiser steps on each batch
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    schedule: Literal["constant", "linear", "cosine"]
    warmup_steps: NonNegativeInt

    def _learning_rate_at(self, step: int, steps: int) -> float:
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        done = (step - 1 - self.warmup_steps) / (steps - self.warmup_steps)
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + cos(pi * done)) / 2}
        return self.learning_rate * factors[self.schedule]


class _Trainer:
    """All chance comes from the seed and the step's number, so there is no random state to save."""

    def __init__(
        self,
        algorithm: PolicyGradient,
        model: LanguageModel,
        arena: Arena,
        curriculum: Curriculum,
        rollout: Episodes | Branches,
        decoding: Decoding,
        *,
        seed: int,
        steps: int,
    ) -> None:
        self._algorithm, self._model, self._arena = algorithm, model, arena
        self._curriculum, self._rollout, self._decoding = curriculum, rollout, decoding
        self._seed, self._steps = seed, steps
        self._learner = Learner(model, algorithm.loss, decoding.temperature)
        self._ongoing: list[Game] = []
        self._skips = 0
        self.steps_done = 0

    def step(self) -> dict[str, float]:
        step, began = self.steps_done + 1, perf_counter()
        sampler = BatchedSampler(self._model)
        groups = self._rollout._collect(
            self._arena,
            ModelPlayer(self._model, sampler, self._decoding),
            self._tasks(step),
            derive_seed("replies", self._seed, step),
            self._ongoing,
        )
        played = perf_counter()

        episodes = [episode for group in groups for episode in group.episodes]
        estimates = [each for group in groups for each in self._algorithm.advantage(group)]
        advantages = [
            estimate if isinstance(estimate, Sequence) else [estimate] * len(episode.turns)
            for episode, estimate in zip(episodes, estimates, strict=True)
        ]
        rate = self._algorithm._learning_rate_at(step, self._steps)
        figures = self._learner.update(episodes, advantages, rate, self._algorithm.epochs)

        self._skips = self._skips + 1 if "skipped" in figures else 0
        if self._skips == _MAX_SKIPS_IN_A_ROW:
            raise FloatingPointError(
                f"The loss or its gradient was not finite for {self._skips} steps in a row."
            )
        self.steps_done = step
        return {
            "step": step,
            **describe_groups(groups),
            **figures,
            "learning_rate": rate,
            "tokens/sampler": sampler.tokens_computed,
            "seconds/rollout": played - began,
            "seconds/update": perf_counter() - played,
        }

    def _tasks(self, step: int) -> Iterator[Task]:
        for index in count():
            number = derive_seed("task", self._seed, step, index)
            yield Task(self._curriculum(step, Random(number)), episode_seed("train", number))

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.steps_done,
            "weights": self._model.snapshot(),
            "optimizer": self._learner.optimizer.state_dict(),
            "ongoing": [
                {"task": asdict(game.task), "replies": [turn.reply for turn in game.turns]}
                for game in self._ongoing
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done = state["step"]
        with torch.no_grad():
            for name, parameter in self._model.trainable().items():
                parameter.copy_(state["weights"][name])
        self._learner.optimizer.load_state_dict(state["optimizer"])
        self._ongoing = []
        for saved in state["ongoing"]:
            self._ongoing.append(self._arena.start(Task(**saved["task"])))
            for reply in saved["replies"]:
                self._ongoing[-1].play(Reply(reply))
