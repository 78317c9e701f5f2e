"""Two ways to keep attention state while sequences grow. Both compute a shared prompt once.

`advance` is given every unfinished sequence by row. It returns logits, and for each row that has
caught up, the place of its next token's logits among them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from algos.models.prefix_tree import ROOT, PrefixTree
from algos.sampling.distribution import distinct
from algos.sampling.path_cache import PathCache

Rows = Mapping[int, Sequence[int]]

_CHUNK_TOKENS = 384  # enough for efficient matmuls; more only widens the attention
_MOST_UNUSED = 1024  # nodes, each of which a decoding pass has to mask


class _Store(DynamicCache):
    """Keys and values by tree node. A forward pass writes at `start`, and reads back all so far."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers: dict[int, Tensor] = {}  # by layer: [2, capacity, heads, width]
        self.start = 0

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        new = torch.cat([key_states, value_states]).transpose(1, 2)
        stop = self.start + new.shape[1]
        buffer = self.buffers.get(layer_idx, new[:, :0])
        if buffer.shape[1] < stop:
            old, buffer = buffer, _with_room(new, stop)
            buffer[:, : self.start] = old[:, : self.start]
            self.buffers[layer_idx] = buffer
        buffer[:, self.start : stop] = new
        keys, values = buffer[:, :stop].transpose(1, 2).split(1)
        return keys, values

    def keep(self, nodes: Tensor) -> None:
        for layer, old in self.buffers.items():
            self.buffers[layer] = buffer = _with_room(old, len(nodes))
            for source, target in zip(old, buffer, strict=True):
                torch.index_select(source, 0, nodes, out=target[: len(nodes)])


def _with_room(like: Tensor, nodes: int) -> Tensor:
    """Grow geometrically, so that the copying is amortised."""
    return like.new_empty((2, nodes + nodes // 4 + _CHUNK_TOKENS, *like.shape[2:]))


class TreeCache:
    """Each distinct prefix is stored once, and stays at least while later prompts begin with it."""

    def __init__(self, model: Any) -> None:
        self._model, self._tree, self._store = model, PrefixTree(), _Store()
        self.tokens_computed = 0

    def begin(self, prompts: Sequence[Sequence[int]], budget: int) -> None:
        """What these prompts cannot use stays while there is little of it, since states recur."""
        self._ends: dict[int, int] = {}  # each row's last node
        self._paths = PathCache(budget)
        kept, whole, sources = PrefixTree(), PrefixTree(), list[int]()
        for prompt in dict.fromkeys(map(tuple, prompts)):
            found = self._tree.find(prompt[:-1])
            known = len(kept.find(prompt[: len(found)]))
            kept.add(prompt[: len(found)])
            whole.add(prompt)
            sources += found[known:]
        if len(self._tree) - len(kept) > max(0, min(_MOST_UNUSED, budget - len(whole))):
            self._tree = kept
            self._store.keep(torch.tensor(sources, dtype=torch.long, device=self._model.device))

    def advance(self, rows: Rows) -> tuple[Tensor, dict[int, int]]:
        tree, done = self._tree, len(self._tree)
        for row, sequence in rows.items():
            end = self._ends.get(row, ROOT)
            new = sequence if end == ROOT else sequence[tree.depths[end] + 1 :]
            self._ends[row] = tree.add(new, below=end)[-1]
        leaves, inverse = distinct([self._ends[row] for row in rows])
        # Logits are not stored, so a node that was only passed through is computed again.
        leaves = [leaf if leaf >= done else tree.repeat(leaf) for leaf in leaves]
        logits = [
            self._compute(start, min(start + _CHUNK_TOKENS, len(tree)), leaves)
            for start in range(done, len(tree), _CHUNK_TOKENS)
        ]
        place = {leaf: at for at, leaf in enumerate(sorted(leaves))}
        return torch.cat(logits), {
            row: place[leaves[i]] for row, i in zip(rows, inverse, strict=True)
        }

    def _compute(self, start: int, stop: int, leaves: Sequence[int]) -> Tensor:
        device, self._store.start = self._model.device, start
        wanted = sorted(leaf - start for leaf in leaves if start <= leaf < stop)
        self.tokens_computed += stop - start
        output = self._model(
            **self._tree.inputs(start, stop, self._model, self._paths.mask),
            cache=self._store,
            use_cache=True,
            logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device),
        )
        logits: Tensor = output.logits[0]
        return logits


class RowCache:
    """The model's own cache, forked by row, for models on which a tree mask would be wrong.

    Recurrent layers and sliding windows allow padding on the left only, so after the prompt every
    row takes one token a pass, be it forced or chosen.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self.tokens_computed = 0

    def begin(self, prompts: Sequence[Sequence[int]], budget: int) -> None:
        self._cache: Any = None
        self._places: dict[int, int] = {}  # each row's place in the cache

    def advance(self, rows: Rows) -> tuple[Tensor, dict[int, int]]:
        device = self._model.device
        if self._cache is None:
            prompts, places = distinct([tuple(sequence) for sequence in rows.values()])
            width = max(map(len, prompts))
            ids = torch.tensor(
                [(0,) * (width - len(each)) + each for each in prompts], device=device
            )
            lengths = torch.tensor([len(each) for each in prompts], device=device)
            self._mask = (torch.arange(width, device=device) >= width - lengths[:, None]).long()
            self._fed = {row: len(sequence) for row, sequence in rows.items()}
        else:
            sources = [self._places[row] for row in rows]
            if sources != list(range(len(self._mask))):
                self._cache.reorder_cache(torch.tensor(sources, device=device))
            self._mask = torch.nn.functional.pad(self._mask[sources], (0, 1), value=1)
            ids = torch.tensor([[rows[row][self._fed[row]]] for row in rows], device=device)
            self._fed = {row: self._fed[row] + 1 for row in rows}
            places = list(range(len(rows)))
        output = self._model(
            input_ids=ids,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache, self._places = output.cache, dict(zip(rows, places, strict=True))
        self.tokens_computed += ids.numel()
        ready = {row: at for row, at in self._places.items() if self._fed[row] == len(rows[row])}
        return output.logits[:, -1], ready
