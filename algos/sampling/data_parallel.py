"""Sampling on every rank at once, for episodes that the main process runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from algos import distributed
from algos.sampling import Completion, RemoteSampler, Request, Sampler

T = TypeVar("T")


def on_all_ranks(sampler: Sampler) -> Sampler:
    """A remote sampler has hardware of its own, and only the main process calls it."""
    is_alone = isinstance(sampler, RemoteSampler) or distributed.world_size() == 1
    return sampler if is_alone else _DataParallel(sampler)


def sampling_round(sampler: Sampler, work: Callable[[], T]) -> T:
    """As `distributed.on_main`, but the other ranks take a share of what `work` samples."""
    if not isinstance(sampler, _DataParallel):
        return distributed.on_main(work)

    def work_and_end_round() -> T:
        result = work()
        distributed.broadcast_object([])  # no more requests
        return result

    if not distributed.is_main():
        sampler.take_shares()
    return distributed.on_main(work_and_end_round)


class _DataParallel:
    def __init__(self, own: Sampler) -> None:
        self._own = own
        self._counts: Counter[str] = Counter()

    def sample(self, requests: Sequence[Request]) -> list[Completion]:
        return self._sample(distributed.broadcast_object(requests)) if requests else []

    def take_shares(self) -> None:
        self.sync_weights()
        while requests := distributed.broadcast_object():
            self._sample(requests)
        self.sleep()

    def _sample(self, requests: Sequence[Request]) -> list[Completion]:
        # None is left idle: TRL's sharded weights and its vLLM need every rank to generate.
        share = distributed.own_shard(requests)
        completions = self._own.sample(share or requests[:1])[: len(share)]
        by_rank = distributed.all_gather((completions, self._own.metrics()))
        self._counts = Counter()
        for _, counts in by_rank:
            self._counts.update(counts)
        return [each for completions, _ in by_rank for each in completions]

    def sync_weights(self) -> None:
        self._own.sync_weights()
        self._counts = Counter(dict.fromkeys(self._own.metrics(), 0))

    def metrics(self) -> dict[str, float]:
        return dict(self._counts)

    def sleep(self) -> None:
        self._own.sleep()
