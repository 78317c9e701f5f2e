"""Sampling as GRPOTrainer would: by the model's `generate`, or by vLLM."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from math import nan
from typing import Any

import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from trl.models.utils import unwrap_model_for_generation
from trl.trainer.utils import pad

from algos.engines.colocated_vllm import SeededPrompt
from algos.sampling import Choice, Completion, Request, Sampler

_Sampled = tuple[list[int], Sequence[float | None]]  # tokens, and their log-probabilities


class TrlSampler(Sampler):
    """Each rank has one, for its own trainer."""

    def __init__(self, trainer: Any, stops: frozenset[int]) -> None:
        self._trainer, self._stops = trainer, stops

    def sample(self, requests: Sequence[Request]) -> list[Completion]:
        generate = self._by_vllm if self._trainer.use_vllm else self._by_transformers
        pairs = zip(requests, generate(requests), strict=True)
        return [self._completion(request, *sampled) for request, sampled in pairs]

    def _by_vllm(self, requests: Sequence[Request]) -> list[_Sampled]:
        prompts = [*map(SeededPrompt, requests)]
        _, tokens, tops, *_ = self._trainer.vllm_generation.generate(prompts, None, 1)
        return [(own, [top[0] for top in row]) for own, row in zip(tokens, tops, strict=True)]

    @torch.no_grad()
    def _by_transformers(self, requests: Sequence[Request]) -> list[_Sampled]:
        trainer, config = self._trainer, deepcopy(self._trainer.generation_config)
        config.max_new_tokens = max(request.max_tokens for request in requests)
        config.eos_token_id, config.use_cache = sorted(self._stops), True
        device, wrapped = trainer.accelerator.device, trainer.model_wrapped
        prompts = [torch.tensor(request.prompt, device=device) for request in requests]
        ids = pad(prompts, config.pad_token_id, "left", trainer.pad_to_multiple_of)
        mask = pad([*map(torch.ones_like, prompts)], 0, "left", trainer.pad_to_multiple_of)
        torch.manual_seed(requests[0].seed)
        with (
            unwrap_model_for_generation(
                wrapped,
                trainer.accelerator,
                gather_deepspeed3_params=trainer.args.ds3_gather_for_generation,
                generation_kwargs=trainer.generation_kwargs,
            ) as model,
            FullyShardedDataParallel.summon_full_params(wrapped, recurse=False)
            if isinstance(wrapped, FullyShardedDataParallel)
            else nullcontext(),
        ):
            rows = model.generate(input_ids=ids, attention_mask=mask, generation_config=config)
        return [(row, [None] * len(row)) for row in rows[:, ids.shape[1] :].tolist()]

    def _completion(
        self, request: Request, tokens: list[int], log_probs: Sequence[float | None]
    ) -> Completion:
        end = next((at + 1 for at, token in enumerate(tokens) if token in self._stops), len(tokens))
        kept = tuple(tokens[: min(end, request.max_tokens)])
        choices = tuple(
            Choice(at, nan if each is None else each, None, False)
            for at, each in enumerate(log_probs[: len(kept)])
        )
        finished = kept[-1] in self._stops
        return Completion(request.prompt, kept, choices, finished, request.max_tokens)
