"""TRL's continuous batching, which `engine=trl` does not offer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from trl.trainer.grpo_config import GRPOConfig

from algos.engines.generation import TrlSampler
from algos.sampling import Request


@contextmanager
def continuous_batching() -> Iterator[None]:
    config = partial(GRPOConfig, use_transformers_continuous_batching=True)
    if not torch.cuda.is_available():  # or each call would fill half of the host's memory
        limit = {"max_memory_percent": 0.1}
        config = partial(config, transformers_continuous_batching_config=limit)
    with (
        patch("algos.engines.settings.GRPOConfig", config),
        patch.object(TrlSampler, "_by_transformers", _generate),
    ):
        yield


def _generate(sampler: TrlSampler, requests: Sequence[Request]) -> list[tuple[Any, list[None]]]:
    """By GRPOTrainer's own method, with the stop tokens and the length of the other engines."""
    trainer = sampler._trainer
    trainer.generation_config.max_new_tokens = max(each.max_tokens for each in requests)
    trainer.generation_config.eos_token_id = sorted(sampler._stops)
    rows, *_ = trainer._generate_single_turn([list(each.prompt) for each in requests], None, {}, 1)
    return [(row, [None] * len(row)) for row in rows]
