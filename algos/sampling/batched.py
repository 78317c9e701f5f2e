"""The built-in sampler."""

from collections.abc import Sequence
from random import Random

import torch

from algos.models.attention import without_cudnn
from algos.models.language_model import LanguageModel
from algos.models.prefix_tree import split_by_budget
from algos.sampling import Completion, Request
from algos.sampling.draft import Draft
from algos.sampling.draws import Distribution, draw
from algos.sampling.kv_cache import RowCache, TreeCache

__all__ = ["BatchedSampler"]


class BatchedSampler:
    """Decodes in this process, with a KV cache that lasts from turn to turn."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self.sleep()

    def sync_weights(self) -> None:
        self.sleep()  # it shares the model's weights, so only the cache can be stale

    def sleep(self) -> None:
        self._tree, self._rows = TreeCache(self._model.network), RowCache(self._model.network)

    def metrics(self) -> dict[str, float]:
        return {"tokens/sampler": self._tree.tokens_computed + self._rows.tokens_computed}

    def sample(self, requests: Sequence[Request]) -> list[Completion]:
        while True:
            with self._model.halving_on_oom("cache_tokens"):
                try:
                    return self._sample(requests)
                except BaseException:
                    self.sleep()  # the cache may be half written
                    raise

    @torch.no_grad()
    @without_cudnn()
    def _sample(self, requests: Sequence[Request]) -> list[Completion]:
        drafts = [Draft(request, self._model) for request in requests]
        live = [draft for draft in drafts if draft.live]
        prompts = [draft.request.prompt for draft in live]
        room = max((request.max_tokens for request in requests), default=0)
        shared = self._model.suits_tree(max(map(len, prompts), default=0) + room)
        budget = self._model.hardware.cache_tokens
        for wave in split_by_budget(prompts, budget, shared=shared, extra=room):
            self._decode([live[i] for i in wave], self._tree if shared else self._rows)
        return [draft.completion() for draft in drafts]

    def _decode(self, drafts: Sequence[Draft], cache: TreeCache | RowCache) -> None:
        budget = self._model.hardware.cache_tokens - sum(draft.room for draft in drafts)
        cache.begin([draft.request.prompt for draft in drafts], budget)
        # Each has its own random stream, so that batching cannot change a reply.
        rngs = [Random(draft.request.seed) for draft in drafts]
        while rows := {
            row: (*draft.request.prompt, *draft.tokens)
            for row, draft in enumerate(drafts)
            if draft.live
        }:
            logits, ready = cache.advance(rows)
            distributions = [_distribution(drafts[row], place) for row, place in ready.items()]
            points = [rngs[row].random() for row in ready]
            for row, drawn in zip(ready, draw(logits, distributions, points), strict=True):
                drafts[row].add(*drawn)


def _distribution(draft: Draft, place: int) -> Distribution:
    return Distribution(place, draft.support, draft.request.temperature, draft.request.top_p)
