"""The sampler's interface, through which an inference engine can replace the built-in one.

To add a sampler, write a class that takes the `LanguageModel` and follows `Sampler`, as
`batched.BatchedSampler` does, and name it in a file in conf/sampler/.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

__all__ = ["Choice", "Completion", "Request", "Sampler"]


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    seed: int
    max_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    grammar: str | None = None  # that the reply must match, in llguidance's Lark


@dataclass(frozen=True)
class Choice:
    """A token that the policy picked from two or more."""

    index: int  # within the completion
    log_prob: float  # under the sampler; NaN if the token was given and not sampled
    support: bytes | None  # a bit for each token id, least significant first; None is all of them
    listed: bool  # among alternatives that the grammar lists, as opposed to free text


@dataclass(frozen=True)
class Completion:
    prompt: tuple[int, ...]
    tokens: tuple[int, ...]  # chosen and forced, with the end-of-turn token if it was reached
    choices: tuple[Choice, ...]
    finished: bool  # False if `max_tokens` cut it off
    max_tokens: int


class Sampler(Protocol):
    """Each round of rollouts or of evaluation is `sync_weights`, many `sample`s, and `sleep`."""

    def sample(self, requests: Sequence[Request]) -> list[Completion]: ...

    def sync_weights(self) -> None:
        """From now on, sample what the model computes at this moment."""
        return

    def metrics(self) -> dict[str, float]:
        """Counts since `sync_weights`. They are summed over ranks, and logged with the step."""
        return {}

    def sleep(self) -> None:
        """Free what memory can be freed, such as the KV cache, until the next `sync_weights`."""
        return


class RemoteSampler(Sampler):
    """Samples in other processes, from a copy of the weights, and never runs the model itself.

    So no episode need wait for another, and sampling can go on during an update. The copy computes
    slightly other probabilities than the learner, which the loss corrects for. Every rank
    builds one, but only the main process calls it.
    """

    capacity: int  # replies under way at once
    max_importance_weight: float | None  # None makes no correction
    overlap: bool  # sample the next step's rollouts during this step's update

    @abstractmethod
    def submit(self, request: Request, episode: Hashable) -> Future[Completion]:
        """Requests of the same `episode` go to the same KV cache."""

    @abstractmethod
    def close(self) -> None: ...

    def sample(self, requests: Sequence[Request]) -> list[Completion]:
        futures = [self.submit(request, number) for number, request in enumerate(requests)]
        return [future.result() for future in futures]
