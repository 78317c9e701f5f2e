"""Sampling on vLLM servers, from the same policy as the built-in sampler's."""

import os
import weakref
from collections import Counter
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from threading import Event, Lock
from typing import Any

from algos import distributed
from algos.models.language_model import LanguageModel
from algos.models.precision import uses_nf4
from algos.sampling import Completion, RemoteSampler, Request
from algos.sampling.draft import Draft
from algos.sampling.vllm.adapters import AdapterPublisher
from algos.sampling.vllm.checks import ServerChecks
from algos.sampling.vllm.client import Client, RefusalError, ServerError
from algos.sampling.vllm.process import start_servers
from algos.sampling.vllm.settings import Settings
from rlenvs import UsageError
from rlenvs.seeding import derive_seed

__all__ = ["VllmSampler"]

_FIRST_RUN = 8  # tokens of free text


class VllmSampler(RemoteSampler):
    """Building one starts any server that it is to start, and checks them all."""

    def __init__(self, model: LanguageModel, **settings: Any) -> None:
        self._model, it = model, Settings(**settings)
        self.overlap, self.max_importance_weight = it.overlap, it.max_importance_weight
        _require_plain_lora(model)
        with ExitStack() as stack:
            starts = it.program and distributed.is_main()
            self._processes = start_servers(model, it, stack) if starts else []
            servers = [(url, os.environ.get("VLLM_API_KEY")) for url in it.urls]
            servers += distributed.on_main(lambda: [(x.url, x.key) for x in self._processes])
            self._clients = [
                stack.enter_context(closing(Client(*each, it.timeout, it.concurrency)))
                for each in servers
            ]
            publisher = AdapterPublisher(model, self._clients, it.folder)
            self._publish = stack.enter_context(closing(publisher)).publish
            ServerChecks(model).run(self._clients, self._publish)
            if not distributed.is_main():  # other ranks need their clients only for the checks
                return
            self.capacity, self._closed = it.concurrency * len(servers), Event()
            # Unlike an executor, this pool does not make a stopping run wait for its requests.
            self._pool = stack.enter_context(ThreadPool(self.capacity))
            stack.callback(self._closed.set)
            self._close = weakref.finalize(self, stack.pop_all().close)
        self._lock = Lock()

    def sync_weights(self) -> None:
        if self._model.network.has_active_enabled_adapter:
            self._names = [self._publish()] * len(self._clients)
        else:  # to evaluate the untrained model
            self._names = [client.base_model() for client in self._clients]
        self._server_of: dict[Hashable, int] = {}
        self._counts: Counter[str] = Counter()

    def submit(self, request: Request, episode: Hashable) -> Future[Completion]:
        assert request.top_p == 1, "vLLM does not return the nucleus"
        server = self._server_of.setdefault(episode, len(self._server_of) % len(self._clients))
        future: Future[Completion] = Future()
        arguments = (Draft(request, self._model), server)
        self._pool.apply_async(self._write, arguments, {}, future.set_result, future.set_exception)
        return future

    def metrics(self) -> dict[str, float]:
        return dict(self._counts)

    def close(self) -> None:
        self._close()

    def _write(self, draft: Draft, server: int) -> Completion:
        try:
            self._decode(draft, self._clients[server], self._names[server])
        except ServerError as error:
            if isinstance(error, RefusalError) and "context length" in str(error):
                advice = "Raise its --max-model-len, and the same command resumes."
                raise ServerError(f"{error}\n{advice}") from error
            if self._processes and not self._closed.is_set():
                raise ServerError(f"{error}\n{self._processes[server].failure()}") from error
            raise
        return draft.completion()

    def _decode(self, draft: Draft, client: Client, name: str) -> None:
        """The grammar stays here, and the server is told only the support.

        Within free text the support seldom changes, so a run of tokens is drawn from it at once.
        Those that follow a change were drawn from the wrong support, and are dropped.
        """
        request, run = draft.request, _FIRST_RUN
        while draft.live and not self._closed.is_set():
            support, start = draft.support, len(draft.tokens)
            length = draft.room if support is None else 1 if draft.listed else min(run, draft.room)
            prompt, seed = (*request.prompt, *draft.tokens), derive_seed(request.seed, start)
            part = replace(request, prompt=prompt, seed=seed, max_tokens=length)
            sampled = client.generate(name, part, support, self._model.chat.stop_tokens)
            for kept, (token, log_prob) in enumerate(zip(*sampled, strict=True), 1):
                run = run if draft.listed else 2 * kept
                draft.add(token, log_prob, support)
                was_forced = len(draft.tokens) > start + kept
                if was_forced or not draft.live or draft.support != support:
                    break
            with self._lock:
                self._counts.update({"sampler_requests": 1, "tokens/generated": len(sampled[0])})


def _require_plain_lora(model: LanguageModel) -> None:
    if not hasattr(model.network, "peft_config"):
        raise UsageError(
            "A vLLM server takes new weights only as a LoRA adapter. "
            "Set model.full_finetune=false, or sampler=native."
        )
    if uses_nf4(model.hardware, model.network.config, full=False):
        raise UsageError(
            "vLLM would sample from another model than the quantised one that is trained. "
            "Set gpu_tier.quantisation=none, or sampler=native."
        )
