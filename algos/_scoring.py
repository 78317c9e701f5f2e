"""The log-probability and entropy of each chosen token, in one pass over a micro-batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from algos._distribution import distinct, entropy, log_probs
from algos._language_model import LanguageModel
from algos._tree import PrefixTree, split_by_budget
from algos.sampling import Completion


@dataclass(frozen=True)
class MicroBatch:
    """Completions packed as a tree or as rows. Results follow `members`, choice by choice."""

    members: list[int]  # indices of the completions
    inputs: dict[str, Tensor]
    supports: list[bytes | None]  # one for each distinct distribution
    logit_of_support: list[int]
    support_of_choice: list[int]
    chosen: list[int]

    @property
    def tokens(self) -> int:
        return self.inputs["input_ids"].numel()

    def score(self, model: LanguageModel, temperature: float) -> tuple[Tensor, Tensor]:
        logits = model.network(**self.inputs, use_cache=False).logits
        rows = log_probs(logits[self.logit_of_support], self.supports, temperature)
        return rows[self.support_of_choice, self.chosen], entropy(rows)[self.support_of_choice]


class MicroBatches:
    """Packed one at a time on each pass, since a mask grows with the square of its tokens."""

    def __init__(self, model: LanguageModel, completions: Sequence[Completion]) -> None:
        self._model, self._completions = model, completions
        # Nothing after the last choice can affect a choice.
        self._contexts = [
            each.prompt + each.tokens[: each.choices[-1].index] for each in completions
        ]
        self._shared = model.suits_tree(max(map(len, self._contexts)))
        budget = model.hardware.micro_batch_tokens
        self._split = split_by_budget(self._contexts, budget, shared=self._shared)

    def __iter__(self) -> Iterator[MicroBatch]:
        return map(self._pack, self._split)

    def _pack(self, members: list[int]) -> MicroBatch:
        network, contexts = self._model.network, [self._contexts[i] for i in members]
        if self._shared:
            tree = PrefixTree()
            places: list[Sequence[int]] = [tree.add(context) for context in contexts]
            inputs = tree.inputs(0, tree.ancestry(0, len(tree)), network)
        else:
            # Padding on the right needs no mask: no real token can see it.
            width = max(map(len, contexts))
            padded = [context + (0,) * (width - len(context)) for context in contexts]
            places = [range(row * width, (row + 1) * width) for row in range(len(contexts))]
            ids = torch.tensor(padded, device=network.device)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

        keys, chosen = [], []
        for member, place in zip(members, places, strict=True):
            completion = self._completions[member]
            for choice in completion.choices:
                keys.append((place[len(completion.prompt) + choice.index - 1], choice.support))
                chosen.append(completion.tokens[choice.index])
        distributions, support_of_choice = distinct(keys)
        positions = sorted({position for position, _ in distributions})
        keep = torch.zeros_like(inputs["input_ids"], dtype=torch.bool)
        keep.view(-1)[positions] = True
        rank = {position: at for at, position in enumerate(positions)}
        return MicroBatch(
            members,
            inputs | {"logits_to_keep": keep},
            supports=[support for _, support in distributions],
            logit_of_support=[rank[position] for position, _ in distributions],
            support_of_choice=support_of_choice,
            chosen=chosen,
        )
