"""Refusing a server that would sample another policy than the one that is trained.

Names prove nothing, so each check compares the server's log-probabilities with the model's own.
Every rank takes part, since the model may be sharded, but only the main process asks the servers.
"""

from collections.abc import Callable, Sequence
from statistics import fmean

import torch

from algos.distributed import on_main
from algos.models.language_model import LanguageModel
from algos.sampling import Request
from algos.sampling.distribution import log_probs
from algos.sampling.vllm.client import Client, RefusalError, Sampled, ServerError

_TOKENS = 32
_SAME_MODEL = 0.15  # the largest mean gap, in nats. It allows for a server in bfloat16
_CLEAR_CHANGE = 0.5  # the mean gap, in nats, that the trial adapter makes
_QUESTION = "Invent a few words."


class ServerChecks:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._prompt = model.chat.encode([{"role": "user", "content": _QUESTION}])

    def run(self, clients: Sequence[Client], publish: Callable[[], str]) -> None:
        for client in clients:
            name = on_main(client.base_model)
            self._require_processed_log_probs(client, name)
            untrained = self._require_same_model(client, name)
            self._require_supports(client, name)
        # A new adapter changes nothing, so it could not show that a server ignores it.
        with self._model.using(self._perturbed(untrained.tokens)):
            name = on_main(publish)
            for client in clients:
                self._require_adapter(client, name)

    def _require_processed_log_probs(self, client: Client, name: str) -> None:
        only_first_token = b"\1"
        if abs(self._sample(client, name, only_first_token, 1).log_probs[0]) > 1e-4:
            raise ServerError(
                f"The vLLM server at {client.url} returns raw log-probabilities, and not those "
                "that it samples from. Start it with --logprobs-mode processed_logprobs."
            )

    def _require_same_model(self, client: Client, name: str) -> Sampled:
        own_name = self._model.network.config.name_or_path
        sampled = self._sample(client, name)
        with self._model.network.disable_adapter():
            known = max(sampled.tokens) < self._model.network.get_input_embeddings().num_embeddings
            gap = _gap(sampled.log_probs, self._score(sampled.tokens)) if known else torch.inf
        if not gap <= _SAME_MODEL:
            raise ServerError(
                f"The vLLM server at {client.url} has another model ({name}) than this run's "
                f"({own_name}): their log-probabilities differ by {gap:.2g} on average. Serve "
                "this run's model, with no further quantisation."
            )
        return sampled

    def _require_supports(self, client: Client, name: str) -> None:
        """Three tokens in four. In a vocabulary of ordinary size, that takes a grammar."""
        support = b"\xee" * (len(self._model.chat.tokenizer) // 8 - 1)
        try:
            sampled = self._sample(client, name, support)
        except RefusalError as error:
            problem = str(error)
        else:
            with self._model.network.disable_adapter():
                if _gap(sampled.log_probs, self._score(sampled.tokens, support)) <= _SAME_MODEL:
                    return
            problem = f"The vLLM server at {client.url} does not keep to a grammar."
        raise ServerError(f"{problem}\nStart it with --structured-outputs-config.backend guidance.")

    def _require_adapter(self, client: Client, name: str) -> None:
        sampled = self._sample(client, name)
        own = self._score(sampled.tokens)
        if not (gap := _gap(sampled.log_probs, own)) <= _SAME_MODEL:
            raise ServerError(
                f"The vLLM server at {client.url} loads this model's adapter, but does not apply "
                f"all of it: their log-probabilities differ by {gap:.2g} on average. If it was "
                "started with --lora-target-modules, drop that. Otherwise use sampler=native."
            )

    def _perturbed(self, tokens: Sequence[int]) -> dict[str, torch.Tensor]:
        """The adapter, with just enough noise to be told from the base model."""
        model, rng = self._model, torch.Generator().manual_seed(0)
        with model.network.disable_adapter():
            base = self._score(tokens)
        weights = model.snapshot()
        for scale in (1e-3 * 1.5**power for power in range(20)):
            for each in weights.values():
                each += scale * torch.randn(each.shape, generator=rng).to(each)
            with model.using(weights):
                if _gap(self._score(tokens), base) > _CLEAR_CHANGE:
                    break
        return weights

    def _sample(
        self, client: Client, name: str, support: bytes | None = None, tokens: int = _TOKENS
    ) -> Sampled:
        request = Request(self._prompt, 0, tokens)
        return on_main(lambda: client.generate(name, request, support, frozenset()))

    @torch.no_grad()
    def _score(self, tokens: Sequence[int], support: bytes | None = None) -> list[float]:
        ids = torch.tensor([[*self._prompt, *tokens]], device=self._model.network.device)
        logits = self._model.network(input_ids=ids, use_cache=False).logits[0]
        supports = [support and support.ljust(logits.shape[1] // 8 + 1, b"\0")] * len(tokens)
        rows = log_probs(logits[len(self._prompt) - 1 : -1], supports, 1.0)
        own = rows.gather(1, ids[0, len(self._prompt) :, None])[:, 0]
        return on_main(own.tolist)  # so that every rank decides alike


def _gap(first: Sequence[float], second: Sequence[float]) -> float:
    return fmean(abs(a - b) for a, b in zip(first, second, strict=True))
