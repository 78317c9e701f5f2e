"""Attention over a prefix tree, in blocks of nodes that have most of their ancestors in common.

One mask over the whole tree would cost the square of its size, though a node sees only its path.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

IN_BLOCKS = "sdpa_in_blocks"  # as an attention implementation; it is sdpa for any other input

_LEAST_BLOCK = {"cpu": 16, "cuda": 1024}  # nodes, below which a call costs more than it saves
_MOST_WASTE = 1.15  # the highest ratio of a block's computed scores to its unmasked ones
_GATHERING = 16  # to copy a key for a further block costs about as much as this many scores
_NEARLY_ALL = 0.5  # of the keys, above which masking the rest is cheaper than copying these


class _Blocks(NamedTuple):
    masks: list[Tensor]  # each [nodes, keys], repeated for any heads that are folded into rows
    nodes: list[int]  # in each
    keys: Tensor | None  # those of each block in turn; None for one block that has them all


# Takes a layer's number, its queries, keys and values, and the scale of the scores.
Attend = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]


def tree_mask(sees: NDArray[np.bool_], network: Any) -> dict[str, Any]:
    """The network's arguments under which each token attends only where its row of `sees` says."""
    config = network.config
    if config._attn_implementation != IN_BLOCKS:
        return {"attention_mask": additive(sees, network)[None, None]}
    blocks = list(_blocks(sees, _LEAST_BLOCK[network.device.type]))
    if len(blocks) == 1 and len(blocks[0][1]) > _NEARLY_ALL * sees.shape[1]:
        blocks, keys = [(sees, np.arange(sees.shape[1]))], None
    else:
        keys = torch.from_numpy(np.concatenate([own for _, own in blocks])).to(network.device)
    # As further rows, the heads that share a key read it once. Apart, they need less of a mask,
    # and divide a backward pass better among threads.
    sharing = config.num_attention_heads // config.num_key_value_heads
    folded = 1 if torch.is_grad_enabled() else sharing
    masks = [additive(rows[:, own], network).repeat(folded, 1) for rows, own in blocks]
    return attending(
        partial(_in_blocks, _Blocks(masks, [len(rows) for rows, _ in blocks], keys)), network
    )


def attending(attend: Attend, network: Any) -> dict[str, Any]:
    """The mask has an invalid shape, so that a layer which ignores `attend` raises an error."""
    mask = torch.zeros((1, 1, 0, 0), dtype=network.dtype, device=network.device)
    return {"attention_mask": mask, "attend": attend}


def additive(sees: NDArray[np.bool_], network: Any) -> Tensor:
    """Not boolean, which eager attention would silently add to its scores."""
    mask = torch.zeros(sees.shape, dtype=network.dtype, device=network.device)
    barred = torch.from_numpy(~sees).to(network.device)
    return mask.masked_fill_(barred, torch.finfo(network.dtype).min)


def _blocks(
    sees: NDArray[np.bool_], least: int
) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.intp]]]:
    """Runs of rows, each with the keys that any of them sees."""
    start, keys, seen = 0, np.zeros(sees.shape[1], dtype=bool), 0
    for at in range(0, len(sees), least):
        rows = sees[at : at + least]
        more, more_seen = np.asarray(rows.any(axis=0)), int(np.count_nonzero(rows))
        computed = np.count_nonzero(keys | more) * (at + len(rows) - start)
        spared = _GATHERING * np.count_nonzero(keys & more)
        if at > start and computed - spared > _MOST_WASTE * (seen + more_seen):
            yield sees[start:at], np.flatnonzero(keys)
            start, keys, seen = at, more, more_seen
        else:
            keys, seen = keys | more, seen + more_seen
    yield sees[start:], np.flatnonzero(keys)


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN's SDPA builds and keeps a graph for each new shape, and nearly every pass has one."""
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


def _attend(
    module: Any,
    query: Tensor,  # [1, heads, nodes, width]
    key: Tensor,  # [1, key heads, keys, width]
    value: Tensor,
    attention_mask: Tensor | None,
    attend: Attend | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attend is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return attend(module.layer_idx, query, key, value, options.get("scaling")), None


def _in_blocks(
    blocks: _Blocks, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
) -> Tensor:
    def by_block(states: Tensor) -> tuple[Tensor, ...]:
        if blocks.keys is not None:
            states = states.transpose(0, 2).index_select(0, blocks.keys).transpose(0, 2)
        return torch.split(states, [mask.shape[1] for mask in blocks.masks], dim=2)

    key_heads, width, outputs = key.shape[1], query.shape[3], []
    parts = (query.split(blocks.nodes, dim=2), by_block(key), by_block(value), blocks.masks)
    for queries, keys, values, mask in zip(*parts, strict=True):
        rows = queries.reshape(key_heads, -1, len(mask), width)
        shape = (-1, rows.shape[1], -1, -1)
        keys, values = keys.transpose(0, 1).expand(shape), values.transpose(0, 1).expand(shape)
        with without_cudnn():
            mixed = torch.nn.functional.scaled_dot_product_attention(
                rows, keys, values, mask, scale=scale
            )
        outputs.append(mixed.reshape(queries.shape).transpose(1, 2))
    return torch.cat(outputs, dim=1)


AttentionInterface.register(IN_BLOCKS, _attend)
AttentionMaskInterface.register(IN_BLOCKS, sdpa_mask)
