"""Activation checkpointing, in the layers where keeping activations would exceed the budget."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts, noop_context_fn
from transformers import GradientCheckpointingLayer

from algos.hardware import Hardware

# Attention's output is as small as a layer's input, but in a long turn it is half of the work.
_keeping_attention = partial(
    create_selective_checkpoint_contexts,
    [torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default],
)


def checkpoint_as_needed(network: Any, hardware: Callable[[], Hardware]) -> None:
    """A turn longer than the budget keeps the activations of only as many layers as fit.

    transformers' own checkpointing works only in training mode, which would turn dropout on.
    """
    layers = [each for each in network.modules() if isinstance(each, GradientCheckpointingLayer)]

    def forward(own: Any, share: float, states: Tensor, *args: Any, **kwargs: Any) -> Any:
        over = share * states.shape[:-1].numel() > hardware().micro_batch_tokens
        repeatable = kwargs.get("cache") is None  # a second pass would write to it again
        if torch.is_grad_enabled() and repeatable and (over or hardware().activation_checkpointing):
            kept = _keeping_attention if over and states.is_cpu else noop_context_fn
            layer = partial(own, **kwargs)
            return checkpoint(layer, states, *args, use_reentrant=False, context_fn=kept)
        return own(states, *args, **kwargs)

    for number, layer in enumerate(layers, 1):
        layer.forward = partial(forward, layer.forward, number / len(layers))
