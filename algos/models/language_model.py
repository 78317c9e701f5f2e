"""A loaded model, with what the sampler and the learner need to know about it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from traceback import clear_frames
from typing import Any, Literal

import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from torch import Tensor

from algos.hardware import Hardware
from algos.models.activations import checkpoint_as_needed
from algos.models.attention import IN_BLOCKS
from algos.models.chat import Chat
from algos.models.grammar import Grammars
from algos.models.lora import streamline_lora
from algos.models.sharding import is_sharded
from rlenvs import UsageError

_LEAST_BUDGET = 32

# Positions in these come from `position_ids` alone, and all mixing of tokens obeys the mask.
_TREE_ARCHITECTURES = ("llama", "mistral", "phi3", "qwen2", "qwen3")


class LanguageModel:
    """The network stays in eval mode: in RL, dropout would train another policy than sampled."""

    has_two_classes = False  # its checkpoint loads both with a vision tower and without
    has_own_tokenizer = True  # the checkpoint's, with the checkpoint's template

    def __init__(self, network: Any, tokenizer: Any, hardware: Hardware, **chat: bool) -> None:
        self.network, self.hardware = network.eval(), hardware
        self._config = network.config.get_text_config()
        checkpoint_as_needed(network, lambda: self.hardware)
        streamline_lora(network)
        if self.suits_tree(0) and self._config._attn_implementation == "sdpa":
            self._config._attn_implementation = IN_BLOCKS
        stops = network.generation_config.eos_token_id
        self.chat = Chat(tokenizer, stops if isinstance(stops, list) else [stops], **chat)

    @cached_property
    def grammars(self) -> Grammars:
        # A tokenizer may have control tokens that the embedding lacks, which no grammar allows.
        size = max(self._config.vocab_size, len(self.chat.tokenizer))
        return Grammars(self.chat.tokenizer, size, self.chat.end_of_turn)

    @property
    def context_tokens(self) -> int | None:
        rope = getattr(self._config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            # Past this, the longest row changes every row's positions, and no two passes agree.
            return int(rope["original_max_position_embeddings"])
        return getattr(self._config, "max_position_embeddings", None)

    @property
    def width(self) -> int:
        return int(self.network.get_output_embeddings().weight.shape[1])

    def suits_tree(self, longest: int) -> bool:
        """Whether a tree mask gives the same answers as rows of up to `longest` tokens."""
        window = getattr(self._config, "sliding_window", None)
        return self._config.model_type in _TREE_ARCHITECTURES and longest <= (window or longest)

    def trainable(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.network.named_parameters() if each.requires_grad}

    def snapshot(self) -> dict[str, Tensor]:
        return {name: each.detach().clone() for name, each in self.trainable().items()}

    @torch.no_grad()
    def restore(self, weights: Mapping[str, Tensor]) -> None:
        for name, parameter in self.trainable().items():
            parameter.copy_(weights[name])

    @contextmanager
    def using(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Swap a `snapshot` in for a while, as the reference model."""
        parameters = self.trainable()
        own = {name: each.data for name, each in parameters.items()}
        try:
            for name, each in parameters.items():
                each.data = weights[name]
            yield
        finally:
            for name, each in parameters.items():
                each.data = own[name]

    @contextmanager
    def dropout(self, seed: int | None) -> Iterator[None]:
        """Turn dropout on, with masks that follow from `seed`. None leaves it off."""
        if seed is None:
            yield
            return
        torch.manual_seed(seed)
        try:
            self.network.train()
            yield
        finally:
            self.network.eval()

    @contextmanager
    def halving_on_oom(
        self, budget: Literal["micro_batch_tokens", "cache_tokens"]
    ) -> Iterator[None]:
        """If memory runs out, halve the budget and leave the block, for a loop to try it again."""
        try:
            yield
        except RuntimeError as error:
            if not (isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)):
                raise
            if is_sharded(self.network):  # the other ranks are waiting within the same pass
                raise UsageError(
                    "Memory ran out. Lower gpu_tier.micro_batch_tokens or add ranks, and the same "
                    "command resumes."
                ) from error
            clear_frames(error.__traceback__)  # they keep the failed pass's tensors alive
            halved: Any = {budget: getattr(self.hardware, budget) // 2}
            if halved[budget] < _LEAST_BUDGET:
                raise UsageError(
                    "Memory runs out even for one turn at a time. Set "
                    "gpu_tier.activation_checkpointing=true, lower wrappers.history.turns, "
                    "or use a smaller model."
                ) from None
            self.hardware = replace(self.hardware, **halved)
            clear_device_cache(garbage_collection=True)
