"""Decoding rows that have little in common, each over a copy of its own path through the tree.

Under one mask, every row would score the keys of all the others.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from algos.models.attention import IN_BLOCKS, additive, attending, tree_mask

_MAX_COPY_RATIO = 1.5  # of copied tokens to nodes; rows that share more are masked instead
_SPARE_TOKENS = 64  # in each row, after which the paths are copied anew


class PathCache:
    """The copies last while each pass only adds a token to every row."""

    def __init__(self, budget: int) -> None:
        self._budget = budget  # tokens, in the tree and the copies together
        self._buffers: dict[int, Tensor] = {}  # by layer: [2, rows, heads, capacity, width]
        self._paths, self._capacity = np.zeros((0, 0), dtype=np.int64), 0

    def mask(self, sees: NDArray[np.bool_], network: Any) -> dict[str, Any]:
        """In place of `tree_mask`."""
        (rows, nodes), lengths = sees.shape, np.count_nonzero(sees, axis=1)
        longest = int(lengths.max())
        is_sparse = rows > 1 and rows * longest <= _MAX_COPY_RATIO * nodes
        fits = nodes + rows * (longest + _SPARE_TOKENS) <= self._budget
        if not (is_sparse and fits and network.config._attn_implementation == IN_BLOCKS):
            self._buffers, self._capacity = {}, 0
            return tree_mask(sees, network)
        real = np.arange(longest) >= longest - lengths[:, None]  # padded on the left
        paths = np.zeros(real.shape, dtype=np.int64)
        paths[real] = np.nonzero(sees)[1]
        if longest <= self._capacity and np.array_equal(paths[:, :-1], self._paths):
            self._new = slice(longest - 1, longest)
        else:
            self._new, self._buffers = slice(0, longest), {}
            self._capacity = longest + _SPARE_TOKENS
        self._paths, self._mask = paths, additive(real, network)[:, None, None]
        self._new_nodes = torch.from_numpy(paths[:, self._new].flatten()).to(network.device)
        return attending(self._attend, network)

    def _attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        """The heads that share a key are a row's queries, so that they read it once."""
        rows, (_, heads, _, width) = len(self._paths), key.shape
        if layer not in self._buffers:
            self._buffers[layer] = key.new_empty((2, rows, heads, self._capacity, width))
        for copy, by_node in zip(self._buffers[layer], (key, value), strict=True):
            new = by_node[0].transpose(0, 1).index_select(0, self._new_nodes)
            copy[:, :, self._new] = new.unflatten(0, (rows, -1)).transpose(1, 2)
        keys, values = self._buffers[layer][:, :, :, : self._new.stop]
        queries = query[0].transpose(0, 1).reshape(rows, heads, -1, width)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, self._mask, scale=scale
        )
        return mixed.reshape(1, rows, -1, width)
