"""Each step's groups of episodes: sampled before its update or, with overlap, during the last."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from time import perf_counter
from typing import Any, NamedTuple

from torch import Tensor

from algos import distributed
from algos.episodes import Group
from algos.learner.batch import Metrics
from algos.learner.signals import uninterrupted
from algos.models.language_model import LanguageModel
from algos.rollouts.collector import RolloutCollector
from algos.rollouts.model_agent import Decoding, ModelAgent
from algos.sampling import RemoteSampler, Sampler
from algos.sampling.data_parallel import on_all_ranks, sampling_round
from rlenvs import UsageError


class Collected(NamedTuple):
    groups: list[Group]
    unfiltered: list[Group]
    metrics: Metrics


class RolloutSource:
    """With overlap, a step is sampled with the weights that the update before it started from."""

    def __init__(
        self,
        model: LanguageModel,
        sampler: Sampler,
        decoding: Decoding,
        collector: RolloutCollector,
    ) -> None:
        self.overlap, caches = isinstance(sampler, RemoteSampler) and sampler.overlap, 1
        if not isinstance(sampler, RemoteSampler):
            sampler, caches = on_all_ranks(sampler), distributed.world_size()
        elif decoding.top_p < 1:
            raise UsageError(
                "This sampler does not tell which tokens top-p kept, so the gradient would be "
                "another policy's. Set train.top_p=1, or sampler=native."
            )
        self._model, self._sampler, self._collector = model, sampler, collector
        self._agent = ModelAgent(model, sampler, decoding, caches)

    def take(self, step: int) -> Collected:
        """Every rank gets all the groups."""
        return sampling_round(self._sampler, lambda: self._take(step))

    def _take(self, step: int) -> Collected:
        if collected := self._ahead.pop(step, None):
            return collected
        began = perf_counter()
        self._sync_weights(step)
        collected = self._collect(step)
        collected.metrics["seconds/rollout"] = perf_counter() - began
        return collected

    def sample_during(
        self, update: Callable[[], Metrics], step: int, is_last: bool
    ) -> tuple[Metrics, float]:
        """Sample the next step during the update of `step`. Returns its metrics and its seconds."""

        def timed_update() -> tuple[Metrics, float]:
            start = perf_counter()
            return update(), perf_counter() - start

        if not distributed.is_main():
            return timed_update()
        if step not in self._weights_before:  # or else the update is being resumed
            self._weights_before[step] = self._model.snapshot()
            self._weights_before.pop(step - 2, None)
        if is_last:
            return timed_update()
        began, executor = perf_counter(), ThreadPoolExecutor(1)
        self._sync_weights(step + 1)
        try:  # the rollouts keep the main thread, since an environment may rely on signals
            with uninterrupted():
                updating = executor.submit(timed_update)
            ahead = self._ahead[step + 1] = self._collect(step + 1)
        finally:
            with uninterrupted():  # no checkpoint can be taken until the update is over
                executor.shutdown()
        metrics, seconds = updating.result()
        ahead.metrics["seconds/rollout"] = perf_counter() - began - seconds  # what it did not hide
        return metrics, seconds

    def _sync_weights(self, step: int) -> None:
        earlier = self._weights_before.get(step - 1)
        with self._model.using(earlier) if earlier else nullcontext():
            self._sampler.sync_weights()

    def _collect(self, step: int) -> Collected:
        groups, metrics = self._collector.collect(self._agent, self._steps_before + step)
        metrics |= self._sampler.metrics()
        metrics |= {"sampler_lag": 1} if step - 1 in self._weights_before else {}
        self._sampler.sleep()
        # A checkpoint may be asked for once two more steps have changed the collector.
        self._collector_after[step] = self._collector.state_dict()
        self._collector_after.pop(step - 3, None)
        return Collected(groups, self._collector.sampled, metrics)

    def start(self, steps_before: int, state: dict[str, Any] | None) -> None:
        self._steps_before, collected = steps_before, 0
        self._ahead: dict[int, Collected] = {}
        self._weights_before: dict[int, dict[str, Tensor]] = {}  # each step's update
        if state and distributed.is_main():
            self._collector.load_state_dict(state["collector"])
            collected, device = state["collector"]["steps_done"], self._model.network.device
            if weights := state.get("sampler_weights"):
                self._weights_before[collected] = {k: x.to(device) for k, x in weights.items()}
        self._collector_after = {collected: self._collector.state_dict()}

    def state_dict(self, collected: int) -> dict[str, Any]:
        """Groups that were sampled ahead are not saved, but the weights to sample them are."""
        state, weights = self._collector_after[collected], self._weights_before.get(collected)
        return {"collector": state} | ({"sampler_weights": weights} if weights else {})
