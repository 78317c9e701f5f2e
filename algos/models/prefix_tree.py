"""Token sequences as a tree, in which each distinct prefix is one node."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from math import inf
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from algos.models.attention import tree_mask

ROOT = -1


class PrefixTree:
    """Nodes are numbered as they are added, so a parent always comes before its children.

    In a run of nodes, each is the child of the one before. Walks take a run at a time, as in a
    radix tree, so a long history costs no Python for each of its tokens.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self._runs: list[range] = []
        self._parents: dict[int, int] = {}  # of each run's first node
        self._branches: dict[tuple[int, int], int] = {}  # by parent and token
        self._latest: dict[int, NDArray[np.bool_]] = {}  # spares decoding the walk to the root

    def __len__(self) -> int:
        return len(self.tokens)

    def find(self, sequence: Sequence[int], below: int = ROOT) -> list[int]:
        """The nodes of the longest prefix of `sequence` that is already here."""
        path: list[int] = []
        while len(path) < len(sequence):
            node = self._child(path[-1] if path else below, sequence[len(path)])
            if node is None:
                break
            stop = min(self._run_of(node).stop, node + len(sequence) - len(path))
            ahead = sequence[len(path) : len(path) + stop - node]
            path += range(node, node + _common_length(self.tokens[node:stop], ahead))
        return path

    def add(self, sequence: Sequence[int], below: int = ROOT) -> list[int]:
        """The node of each token of `sequence`."""
        path = self.find(sequence, below)
        if new := sequence[len(path) :]:
            parent = path[-1] if path else below
            self._branches[parent, new[0]] = len(self)
            path += self._append(parent, new)
        return path

    def repeat(self, node: int) -> int:
        """A childless copy of `node`, for computing it a second time."""
        return self._append(self._parent_of(node), [self.tokens[node]])[0]

    def _append(self, parent: int, tokens: Sequence[int]) -> range:
        start, depth = len(self), 0 if parent == ROOT else self.depths[parent] + 1
        self.tokens += tokens
        self.depths += range(depth, depth + len(tokens))
        if self._runs and parent == start - 1:
            self._runs[-1] = range(self._runs[-1].start, len(self))
        else:
            self._runs.append(range(start, len(self)))
            self._parents[start] = parent
        return range(start, len(self))

    def _child(self, node: int, token: int) -> int | None:
        following = node + 1
        in_run = following < len(self) and following not in self._parents
        if in_run and self.tokens[following] == token:
            return following
        return self._branches.get((node, token))

    def _run_of(self, node: int) -> range:
        return self._runs[bisect_right(self._runs, node, key=attrgetter("start")) - 1]

    def _parent_of(self, node: int) -> int:
        return self._parents.get(node, node - 1)

    def ancestry(self, start: int, stop: int) -> NDArray[np.bool_]:
        """For the nodes from `start` to `stop`, which of the first `stop` each may attend to."""
        sees = np.zeros((stop - start, stop), dtype=bool)
        known = {node: row for node, row in self._latest.items() if len(row) <= stop}
        for row, node in zip(sees, range(start, stop), strict=True):
            row[node], above = True, self._parent_of(node)
            while above != ROOT and above not in known:
                first = self._run_of(above).start
                row[first : above + 1], above = True, self._parents[first]
            if above != ROOT:
                row[: above + 1] = known[above][: above + 1]
            known[node] = row
        self._latest = dict(enumerate(sees, start))
        return sees

    def inputs(
        self, start: int, stop: int, network: Any, mask: Callable[..., dict[str, Any]] = tree_mask
    ) -> dict[str, Any]:
        """The network's arguments for the nodes from `start` to `stop`."""
        return {
            "input_ids": torch.tensor([self.tokens[start:stop]], device=network.device),
            "position_ids": torch.tensor([self.depths[start:stop]], device=network.device),
            **mask(self.ancestry(start, stop), network),
        }


def pack(
    sequences: Sequence[tuple[int, ...]], network: Any, *, shared: bool
) -> tuple[dict[str, Any], Sequence[Sequence[int]]]:
    """The network's arguments for a tree or for rows, and each token's place among its outputs."""
    if shared:
        tree = PrefixTree()
        nodes = [tree.add(sequence) for sequence in sequences]
        return tree.inputs(0, len(tree), network), nodes
    # Padding on the right needs no mask: no real token can see it.
    width = max(map(len, sequences))
    padded = [sequence + (0,) * (width - len(sequence)) for sequence in sequences]
    ids = torch.tensor(padded, device=network.device)
    places = [range(row * width, (row + 1) * width) for row in range(len(sequences))]
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, places


def split_by_budget(
    sequences: Sequence[Sequence[int]], budget: int, *, shared: bool, extra: int = 0
) -> list[list[int]]:
    """Indices of `sequences` in batches of at most `budget` tokens.

    With `shared`, a batch is a tree. Otherwise it is rows, padded to the longest. Each sequence may
    yet grow by `extra` tokens. If one sequence alone exceeds the budget, its batch may hold 1.5
    times its length: otherwise each turn of a long conversation would recompute the whole history.
    A batch may end early, at the cut that recomputes the least shared prefix.
    """
    order = sorted(range(len(sequences)), key=lambda i: tuple(sequences[i]))
    ordered = [sequences[index] for index in order]
    # What each has in common with the one before, and so what a cut there would compute twice.
    common = [0, *(_common_length(*pair) if shared else 0 for pair in pairwise(ordered))]
    batches, start = [], 0
    while start < len(order):
        stop = len(order)
        size = longest = len(ordered[start]) + extra
        least_waste = inf
        for at in range(start + 1, len(order)):
            if common[at] / size <= least_waste:
                cut, least_waste = at, common[at] / size
            alone = len(ordered[at]) + extra
            longest = max(longest, alone)
            size = size + alone - common[at] if shared else longest * (at + 1 - start)
            if size > (budget if longest <= budget else 3 * longest // 2):
                stop = cut
                break
        batches.append(order[start:stop])
        start = stop
    return batches


def split_by_unit(
    sequences: Sequence[Sequence[int]], units: Sequence[int], budget: int, *, shared: bool
) -> list[list[int]]:
    """As `split_by_budget`, but neighbours with the same unit stay together at any size."""
    batches: list[list[int]] = []
    for _, unit in groupby(range(len(sequences)), units.__getitem__):
        members = list(unit)
        joined = [sequences[index] for index in (batches[-1] if batches else []) + members]
        if batches and len(split_by_budget(joined, budget, shared=shared)) == 1:
            batches[-1] += members
        else:
            batches.append(members)
    return batches


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """By comparing slices, which is far quicker than a loop over the tokens."""
    length = min(len(first), len(second))
    one, other = tuple(first[:length]), tuple(second[:length])
    if one == other:
        return length
    return bisect_left(range(length), True, key=lambda at: one[: at + 1] != other[: at + 1])
