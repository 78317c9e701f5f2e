"""The one learner: episodes with advantages in, optimiser steps out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean, pvariance
from typing import Any

import torch
from torch import Tensor

from algos._language_model import LanguageModel
from algos._optimiser import Optimiser
from algos._scoring import MicroBatch, MicroBatches
from algos.critics import Critic, _ValueHead
from algos.episodes import Episode
from algos.losses import Loss, Tokens
from algos.sampling import Completion


@dataclass
class _Sample:
    """A turn to train on."""

    completion: Completion
    advantage: float
    target: float  # for the critic
    weight: float = 0.0  # of each of its tokens, fixed over a whole step before that is split
    old: Tensor | None = None  # its log-probabilities under the weights that played
    reference: Tensor | None = None


_Sequence = list[_Sample]  # all that the policy chose in one episode


class Learner:
    def __init__(
        self, model: LanguageModel, loss: Loss, temperature: float, critic: Critic | None = None
    ) -> None:
        self._model, self._loss, self._temperature, self._critic = model, loss, temperature, critic
        self._reference = model.snapshot() if loss.needs_reference else None
        self.optimiser = Optimiser(model)
        self._head = _ValueHead(model.width).to(model.network.device)
        if critic:
            head = {"params": list(self._head.parameters()), "lr": critic.learning_rate}
            self.optimiser.adam.add_param_group(head)

    def update(
        self,
        episodes: Sequence[Episode],
        advantages: Sequence[Sequence[float]],
        learning_rate: float,
        *,
        epochs: int = 1,
        mini_batches: int = 1,
        targets: Sequence[Sequence[float]] | None = None,
        seed: int = 0,
    ) -> dict[str, float]:
        """The figures are means over the optimiser steps, but `kl` is from before the first."""
        sequences = self._sequences(episodes, advantages, targets or advantages)
        samples = [sample for sequence in sequences for sample in sequence]
        if not samples:
            return {"tokens/chosen": 0}
        if self._reference:
            with self._model.using(self._reference):
                for sample, log_probs in zip(samples, self._log_probs(samples), strict=True):
                    sample.reference = log_probs
        if mini_batches > 1:  # or else the first pass gives them
            for sample, log_probs in zip(samples, self._log_probs(samples), strict=True):
                sample.old = log_probs

        self.optimiser.adam.param_groups[0]["lr"] = learning_rate
        steps, rng, parts = [], Random(seed), min(mini_batches, len(sequences))
        for _ in range(epochs):
            order = rng.sample(sequences, len(sequences)) if parts > 1 else sequences
            for part in range(parts):
                figures = self.optimiser.step(partial(self._accumulate, order[part::parts]))
                if figures is None:
                    return {"skipped": 1}
                steps.append(figures)
        means = {name: fmean(each[name] for each in steps) for name in steps[0]}
        means["tokens/computed"] *= parts
        if "kl" in means:
            means["kl"] = steps[0]["kl"]
        return means | _describe(samples) | (_explained(episodes, targets) if targets else {})

    def _sequences(
        self,
        episodes: Sequence[Episode],
        advantages: Sequence[Sequence[float]],
        targets: Sequence[Sequence[float]],
    ) -> list[_Sequence]:
        """A turn with no choice is of use only to a critic."""
        sequences = [
            [
                _Sample(turn.completion, advantage, target)
                for turn, advantage, target in zip(episode.turns, *by_turn, strict=True)
                if turn.completion and (turn.completion.choices or self._critic)
            ]
            for episode, *by_turn in zip(episodes, advantages, targets, strict=True)
        ]
        return [sequence for sequence in sequences if sequence]

    def _accumulate(self, sequences: Sequence[_Sequence]) -> dict[str, float]:
        lengths = [sum(len(each.completion.choices) for each in turns) for turns in sequences]
        chose = [turns for turns, length in zip(sequences, lengths, strict=True) if length]
        weights = self._loss.token_weights([*filter(None, lengths)]) if chose else []
        for turns, weight in zip(chose, weights, strict=True):
            for sample in turns:
                sample.weight = weight
        samples = [sample for turns in sequences for sample in turns]
        figures: Counter[str] = Counter()
        for batch in self._micro_batches([sample.completion for sample in samples]):
            parts = self._losses(batch, [samples[i] for i in batch.members], len(samples))
            self.optimiser.backward(parts["loss"])
            figures.update({name: float(part.detach()) for name, part in parts.items()})
            figures["tokens/computed"] += batch.tokens
        return dict(figures)

    def _losses(self, batch: MicroBatch, members: list[_Sample], turns: int) -> dict[str, Tensor]:
        """This micro-batch's share of the loss and of its parts."""
        log_prob, entropy, states = batch.score(self._model, self._temperature)
        for sample, own in zip(members, batch.by_member(log_prob.detach()), strict=True):
            sample.old = own if sample.old is None else sample.old
        by_token = [
            (choice.listed, each.advantage, each.weight)
            for each in members
            for choice in each.completion.choices
        ]
        listed, advantage, weight = log_prob.new_tensor(by_token).reshape(-1, 3).T
        old = torch.cat([each.old for each in members if each.old is not None])
        references = [each.reference for each in members if each.reference is not None]
        reference = torch.cat(references) if references else None
        tokens = Tokens(log_prob, entropy, old, reference, advantage, listed)
        parts = {name: part @ weight for name, part in self._loss(tokens).items()}
        if self._critic:
            errors = self._head(states) - log_prob.new_tensor([each.target for each in members])
            parts["value_loss"] = errors.square().sum() / (2 * turns)
            parts["loss"] = parts["loss"] + self._critic.loss_weight * parts["value_loss"]
        return parts

    def values(self, prompts: Sequence[tuple[int, ...]]) -> list[float]:
        """The critic's, read at each prompt's last token."""
        empty = [Completion(prompt, (), (), False, 0) for prompt in prompts]
        return [float(value) for _, value in self._read(empty)]

    def _log_probs(self, samples: Sequence[_Sample]) -> list[Tensor]:
        return [log_probs for log_probs, _ in self._read([each.completion for each in samples])]

    @torch.no_grad()
    def _read(self, completions: Sequence[Completion]) -> list[tuple[Tensor, Tensor]]:
        """Each completion's log-probabilities and, with a critic, its prompt's value."""

        def read() -> list[tuple[Tensor, Tensor]]:
            found: dict[int, tuple[Tensor, Tensor]] = {}
            for batch in self._micro_batches(completions):
                log_prob, _, states = batch.score(self._model, self._temperature)
                values = self._head(states) if self._critic else torch.zeros(len(batch.members))
                pairs = zip(batch.by_member(log_prob), values, strict=True)
                found |= dict(zip(batch.members, pairs, strict=True))
            return [found[index] for index in range(len(completions))]

        return self._model.within_memory(read, "micro_batch_tokens")

    def _micro_batches(self, completions: Sequence[Completion]) -> MicroBatches:
        return MicroBatches(self._model, completions, with_states=self._critic is not None)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimiser": self.optimiser.state_dict(),
            "reference": self._reference,
            "critic": self._head.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self._head.load_state_dict(state["critic"])
        for name, weights in (self._reference or {}).items():
            weights.copy_(state["reference"][name])


def _describe(samples: Sequence[_Sample]) -> dict[str, float]:
    completions = [sample.completion for sample in samples]
    sampled = [choice.log_prob for each in completions for choice in each.choices]
    old = torch.cat([sample.old for sample in samples if sample.old is not None]).tolist()
    return {
        "tokens/chosen": len(sampled),
        "tokens/represented": sum(len(each.prompt) + len(each.tokens) for each in completions),
        "sampler_gap": max((abs(a - b) for a, b in zip(old, sampled, strict=True)), default=0.0),
    }


def _explained(episodes: Sequence[Episode], targets: Sequence[Sequence[float]]) -> dict[str, float]:
    wanted = [target for turns in targets for target in turns]
    values = [value for episode in episodes for value in (episode.values or ())[:-1]]
    if not (spread := pvariance(wanted)):
        return {}
    errors = [target - value for target, value in zip(wanted, values, strict=True)]
    return {"explained_variance": 1 - pvariance(errors) / spread}
