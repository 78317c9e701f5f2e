"""Each chosen token's log-probability, entropy and KL to uniform, over a micro-batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from algos.models.language_model import LanguageModel
from algos.models.prefix_tree import pack, split_by_budget, split_by_unit
from algos.models.sharding import in_lockstep
from algos.sampling import Completion
from algos.sampling.distribution import distinct, log_probs

_AT_ONCE = {"cpu": 2**18, "cuda": 2**25}  # logits; on a CPU, few enough to stay in its cache
_LEAST_LOG = -1e4  # stands for -inf, whose product with a probability of 0 is not 0


class Scores(NamedTuple):
    log_prob: Tensor  # [choices]
    entropy: Tensor  # [choices]
    uniform_kl: Tensor  # [choices] KL(uniform over the support ‖ policy); 0 unless it is listed
    is_argmax: Tensor  # [choices] 1 where the chosen token is the likeliest of its support
    states: Tensor  # [members, width] at each prompt's last token, if they were asked for


@dataclass(frozen=True)
class MicroBatch:
    """Completions packed as a tree or as rows. Results follow `members`, choice by choice."""

    members: list[int]  # indices of the completions
    inputs: dict[str, Any]
    supports: list[bytes | None]  # one for each distinct distribution
    logit_of_support: list[int]
    support_of_choice: list[int]
    chosen: list[int]
    listed: list[bool]  # by choice
    choice_counts: list[int]  # by member
    logit_of_prompt: list[int]

    @property
    def tokens(self) -> int:
        return int(self.inputs["input_ids"].numel())

    def score(self, model: LanguageModel, temperature: float) -> Scores:
        states: list[Tensor] = []  # of the positions kept, on their way to become logits
        head = model.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])):
            logits = model.network(**self.inputs, use_cache=False).logits
        log_prob, entropy, uniform_kl, is_argmax = _ScoreChoices.apply(logits, self, temperature)  # type: ignore[no-untyped-call]
        uniform_kl = uniform_kl * uniform_kl.new_tensor(self.listed)
        return Scores(log_prob, entropy, uniform_kl, is_argmax, states[0][self.logit_of_prompt])

    def by_member(self, by_choice: Tensor) -> list[list[float]]:
        return [own.tolist() for own in by_choice.detach().cpu().split(self.choice_counts)]


class _ScoreChoices(torch.autograd.Function):
    """From logits to each choice's scores, a few distributions at a time.

    Left to itself, autograd would keep six more tensors of the logits' size.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, batch: MicroBatch, temperature: float
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        ctx.batch, ctx.temperature, ctx.any_listed = batch, temperature, any(batch.listed)
        log_prob, entropy, uniform_kl, is_argmax = (
            logits.new_zeros(len(batch.chosen), dtype=torch.float32) for _ in range(4)
        )
        for _, rows, (choices, row, token) in _distributions(logits, batch, temperature):
            log_prob[choices] = rows[row, token]
            entropy[choices] = -torch.linalg.vecdot(rows.exp(), rows.clamp(min=_LEAST_LOG))[row]
            is_argmax[choices] = (rows.amax(dim=1)[row] == log_prob[choices]).float()
            if ctx.any_listed:
                options = (rows > -torch.inf).sum(dim=1)
                mean = rows.nan_to_num(neginf=0).sum(dim=1) / options
                uniform_kl[choices] = -(mean + options.log())[row]
        ctx.save_for_backward(logits, entropy)
        ctx.mark_non_differentiable(is_argmax)
        return log_prob, entropy, uniform_kl, is_argmax

    @staticmethod
    def backward(ctx: Any, *by_score: Tensor) -> tuple[Tensor, None, None]:
        """The derivatives by a logit: [chosen] - p, -p (log p + entropy) and p - 1 / options."""
        logits, entropy = ctx.saved_tensors
        gradient = torch.zeros_like(logits)
        by_log_prob, by_entropy, by_uniform_kl = (each / ctx.temperature for each in by_score[:3])
        by_p = by_log_prob + by_entropy * entropy - by_uniform_kl
        weights = torch.stack([by_p, by_entropy, by_uniform_kl], dim=1)
        for at, rows, (choices, row, token) in _distributions(logits, ctx.batch, ctx.temperature):
            summed = rows.new_zeros(len(rows), 3).index_add_(0, row, -weights[choices])
            level, slope, pull = summed.split(1, dim=1)
            allowed = rows > -torch.inf if ctx.any_listed else None
            part = rows.exp().mul_(rows.clamp_(min=_LEAST_LOG).mul_(slope).add_(level))
            if allowed is not None:
                part += allowed * (pull / allowed.sum(dim=1, keepdim=True))
            part.index_put_((row, token), by_log_prob[choices], accumulate=True)
            gradient.index_add_(0, at, part.to(gradient.dtype))
        return gradient, None, None


def _distributions(
    logits: Tensor, batch: MicroBatch, temperature: float
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Places among the logits, their log-probabilities, and each choice with its row and token."""
    step = max(1, _AT_ONCE[logits.device.type] // logits.shape[-1])
    picks: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for choice, (row, token) in enumerate(zip(batch.support_of_choice, batch.chosen, strict=True)):
        picks[row // step].append((choice, row % step, token))
    for part, own in picks.items():
        span = slice(part * step, (part + 1) * step)
        at = torch.tensor(batch.logit_of_support[span], device=logits.device)
        rows = log_probs(logits.index_select(0, at), batch.supports[span], temperature)
        yield at, rows, torch.tensor(own, device=logits.device).T


class MicroBatches:
    """Packed one at a time on each pass, since a mask grows with the square of its tokens."""

    def __init__(
        self,
        model: LanguageModel,
        completions: Sequence[Completion],
        *,
        with_states: bool = False,
        units: Sequence[int] | None = None,  # completions with the same one are not separated
    ) -> None:
        self._model, self._completions, self._with_states = model, completions, with_states
        # Nothing after the last choice can affect a choice.
        self._contexts = [
            each.prompt + each.tokens[: each.choices[-1].index if each.choices else 0]
            for each in completions
        ]
        self._shared = model.suits_tree(max(map(len, self._contexts), default=0))
        budget = model.hardware.micro_batch_tokens
        if units is None:
            self._split = split_by_budget(self._contexts, budget, shared=self._shared)
        else:
            self._split = split_by_unit(self._contexts, units, budget, shared=self._shared)

    def __iter__(self) -> Iterator[MicroBatch]:
        splits = in_lockstep(self._model.network, self._split)
        return map(self._pack, splits)

    def _pack(self, members: list[int]) -> MicroBatch:
        contexts = [self._contexts[i] for i in members]
        inputs, places = pack(contexts, self._model.network, shared=self._shared)
        keys, chosen, listed, prompt_ends = [], [], [], []
        for member, place in zip(members, places, strict=True):
            completion = self._completions[member]
            if self._with_states:
                prompt_ends.append(place[len(completion.prompt) - 1])
            for choice in completion.choices:
                keys.append((place[len(completion.prompt) + choice.index - 1], choice.support))
                chosen.append(completion.tokens[choice.index])
                listed.append(choice.listed)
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
            listed=listed,
            choice_counts=[len(self._completions[member].choices) for member in members],
            logit_of_prompt=[rank[position] for position in prompt_ends],
        )
