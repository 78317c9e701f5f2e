"""The log-probability and entropy of each chosen token, in one pass over a micro-batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from algos._distribution import distinct, entropy, log_probs
from algos._language_model import LanguageModel
from algos._tree import PrefixTree, split_by_budget
from algos.sampling import Completion


class Scores(NamedTuple):
    log_prob: Tensor  # [choices]
    entropy: Tensor  # [choices]
    states: Tensor  # [members, width] at each prompt's last token, if they were asked for


@dataclass(frozen=True)
class MicroBatch:
    """Completions packed as a tree or as rows. Results follow `members`, choice by choice."""

    members: list[int]  # indices of the completions
    inputs: dict[str, Tensor]
    supports: list[bytes | None]  # one for each distinct distribution
    logit_of_support: list[int]
    support_of_choice: list[int]
    chosen: list[int]
    choice_counts: list[int]  # by member
    logit_of_prompt: list[int]

    @property
    def tokens(self) -> int:
        return self.inputs["input_ids"].numel()

    def score(self, model: LanguageModel, temperature: float) -> Scores:
        states: list[Tensor] = []  # of the positions kept, on their way to become logits
        head = model.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])):
            logits = model.network(**self.inputs, use_cache=False).logits
        rows = log_probs(logits[self.logit_of_support], self.supports, temperature)
        return Scores(
            rows[self.support_of_choice, self.chosen],
            entropy(rows)[self.support_of_choice],
            states[0][self.logit_of_prompt],
        )

    def by_member(self, by_choice: Tensor) -> list[list[float]]:
        return [own.tolist() for own in by_choice.detach().cpu().split(self.choice_counts)]


class MicroBatches:
    """Packed one at a time on each pass, since a mask grows with the square of its tokens."""

    def __init__(
        self, model: LanguageModel, completions: Sequence[Completion], *, with_states: bool = False
    ) -> None:
        self._model, self._completions, self._with_states = model, completions, with_states
        # Nothing after the last choice can affect a choice.
        self._contexts = [
            each.prompt + each.tokens[: each.choices[-1].index if each.choices else 0]
            for each in completions
        ]
        self._shared = model.suits_tree(max(map(len, self._contexts), default=0))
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

        keys, chosen, prompt_ends = [], [], []
        for member, place in zip(members, places, strict=True):
            completion = self._completions[member]
            if self._with_states:
                prompt_ends.append(place[len(completion.prompt) - 1])
            for choice in completion.choices:
                keys.append((place[len(completion.prompt) + choice.index - 1], choice.support))
                chosen.append(completion.tokens[choice.index])
        distributions, support_of_choice = distinct(keys)
        positions = sorted({position for position, _ in distributions} | {*prompt_ends})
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
            choice_counts=[len(self._completions[member].choices) for member in members],
            logit_of_prompt=[rank[position] for position in prompt_ends],
        )
