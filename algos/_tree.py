"""Token sequences as a tree, in which each distinct prefix is one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_ROOT = -1


class PrefixTree:
    """Nodes are numbered as they are added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def find(self, sequence: Sequence[int]) -> list[int]:
        """The nodes of the longest prefix of `sequence` that is already here."""
        path: list[int] = []
        for token in sequence:
            node = self._children.get((path[-1] if path else _ROOT, token))
            if node is None:
                break
            path.append(node)
        return path

    def add(self, sequence: Sequence[int]) -> list[int]:
        """The node of each token of `sequence`."""
        path = self.find(sequence)
        for token in sequence[len(path) :]:
            parent = path[-1] if path else _ROOT
            path.append(self._append(parent, token))
            self._children[parent, token] = path[-1]
        return path

    def repeat(self, node: int) -> int:
        """A childless copy of `node`, for computing it a second time."""
        return self._append(self.parents[node], self.tokens[node])

    def _append(self, parent: int, token: int) -> int:
        self.tokens.append(token)
        self.parents.append(parent)
        self.depths.append(0 if parent == _ROOT else self.depths[parent] + 1)
        return len(self.tokens) - 1

    def ancestry(self, start: int, stop: int) -> NDArray[np.bool_]:
        """For the nodes from `start` to `stop`, which of the first `stop` each may attend to."""
        sees = np.zeros((stop - start, stop), dtype=bool)
        for row, node in enumerate(range(start, stop)):
            path = [node]
            while path[-1] != _ROOT and (path[-1] == node or path[-1] < start):
                path.append(self.parents[path[-1]])
            inherited = path.pop()
            if inherited != _ROOT:
                sees[row] = sees[inherited - start]
            sees[row, path] = True
        return sees

    def inputs(self, start: int, sees: NDArray[np.bool_], model: Any) -> dict[str, torch.Tensor]:
        """The model's arguments for the nodes from `start`, one for each row of `sees`."""
        nodes, device = slice(start, start + len(sees)), model.device
        # Additive, because eager attention silently adds a boolean mask to its scores.
        mask = torch.zeros(sees.shape, dtype=model.dtype, device=device)
        mask.masked_fill_(torch.from_numpy(~sees).to(device), torch.finfo(model.dtype).min)
        return {
            "input_ids": torch.tensor([self.tokens[nodes]], device=device),
            "position_ids": torch.tensor([self.depths[nodes]], device=device),
            "attention_mask": mask[None, None],
        }


def split_by_budget(
    sequences: Sequence[Sequence[int]], budget: int, *, shared: bool, extra: int = 0
) -> list[list[int]]:
    """Indices of `sequences` in batches of at most `budget` tokens.

    With `shared`, a batch is a tree. Otherwise it is rows, padded to the longest. Each sequence may
    yet grow by `extra` tokens. One that is over the budget by itself takes others with it for half
    a budget more, or else each turn of a long conversation would compute the whole past again.
    """
    batches: list[list[int]] = []
    size = longest = 0
    previous: Sequence[int] = ()
    for index in sorted(range(len(sequences)), key=lambda i: tuple(sequences[i])):
        sequence = sequences[index]
        alone = len(sequence) + extra
        if shared:
            grown = size + alone - _common_length(previous, sequence)
        else:
            grown = max(longest, alone) * (len(batches[-1]) + 1 if batches else 1)
        limit = budget if max(longest, alone) <= budget else max(longest, alone) + budget // 2
        if batches and grown <= limit:
            batches[-1].append(index)
            size, longest = grown, max(longest, alone)
        else:
            batches.append([index])
            size = longest = alone
        previous = sequence
    return batches


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
