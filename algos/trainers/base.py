"""What a run asks of an algorithm, and of the trainer that the algorithm builds."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from algos.episodes import Group
from algos.learner.batch import Metrics
from algos.rollouts import Rollout
from algos.rollouts.demos import DemoSource
from algos.rollouts.tasks import TaskSampler
from algos.sampling import Sampler

if TYPE_CHECKING:
    from algos.models.language_model import LanguageModel
    from algos.rollouts.model_agent import Decoding


class Needs(NamedTuple):
    rollouts: bool = False  # on-policy data, from the sampler
    groups: bool = False  # of more than one episode
    forks: bool = False  # whatever the rollout
    critic: bool = False
    teacher: bool = False  # another model's log-probabilities
    reference: bool = False  # the log-probabilities of the policy as the stage began
    demonstrations: bool = False


@dataclass(frozen=True)
class TrainingSetup:
    """All that a stage of training is given, apart from the model."""

    task_sampler: TaskSampler
    rollout: Rollout
    decoding: Decoding
    demos: DemoSource
    steps: int  # the algorithm's own, or else its share of the run's


class Rollouts(NamedTuple):
    """A step's groups, for the log."""

    groups: Sequence[Group] = ()
    advantages: Sequence[Sequence[float]] = ()  # of their episodes' turns, if known


class Trainer(Protocol):
    """Building one checks what it can, and is cheap: a run builds all its stages' at the start.

    One that samples also has `rollouts`: the `Rollouts` of the step that it has just yielded.
    """

    @property
    def steps(self) -> int: ...

    @property
    def notes(self) -> Sequence[str]:
        """For the user, each to follow the words "The stage NAME"."""

    def start(self, steps_before: int, state: dict[str, Any] | None) -> None:
        """Begin from the model's weights as they are, or from a checkpoint's `state`."""

    def train(self, steps_done: int) -> Generator[Metrics, None, None]:
        """Take the remaining steps, and yield each one's metrics. The caller owns the loop."""

    def state_dict(self, steps_done: int) -> dict[str, Any] | None:
        """The state from which `train(steps_done)` goes on, or None if there is none just now.

        It may be asked for wherever the next step was interrupted. Its tensors are not copies.
        """


class Algorithm(Protocol):
    @property
    def needs(self) -> Needs: ...

    def check(self, setup: TrainingSetup) -> None:
        """Refuse what cannot work, before the model is loaded."""

    def describe(self, setup: TrainingSetup) -> str:
        """What a reader of its results should know, beyond its name."""

    def trainer(self, setup: TrainingSetup, model: LanguageModel, sampler: Sampler) -> Trainer: ...
