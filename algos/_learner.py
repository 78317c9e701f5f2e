"""The one learner: episodes with advantages in, an optimiser step out."""

from collections import Counter
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import torch
from accelerate import Accelerator
from torch import Tensor

from algos._language_model import LanguageModel
from algos._scoring import MicroBatches
from algos.episodes import Episode
from algos.losses import Loss, Tokens
from algos.sampling import Completion
from rlenvs import UsageError

_MAX_GRAD_NORM = 1.0


class _Sample(NamedTuple):
    completion: Completion
    advantage: float
    weight: float  # of each of its tokens, fixed over the whole batch before it is split


class Learner:
    def __init__(self, model: LanguageModel, loss: Loss, temperature: float) -> None:
        self._model, self._loss, self._temperature = model, loss, temperature
        self._reference = model.snapshot() if loss.needs_reference else None
        self._parameters = list(model.trainable().values())
        self._accelerator = Accelerator(
            cpu=model.network.device.type == "cpu", mixed_precision="no"
        )
        if self._accelerator.num_processes > 1:
            raise UsageError("Training runs in one process. Start it with plain `python`.")
        self.optimizer = torch.optim.AdamW(self._parameters, weight_decay=0.0, fused=True)

    def update(
        self,
        episodes: Sequence[Episode],
        advantages: Sequence[Sequence[float]],
        learning_rate: float,
        epochs: int = 1,
    ) -> dict[str, float]:
        """An optimiser step for each epoch. The figures are the last one's, but for the counts."""
        samples = self._samples(episodes, advantages)
        if not samples:
            return {"tokens/chosen": 0}
        self.optimizer.param_groups[0]["lr"] = learning_rate
        batches = MicroBatches(self._model, [sample.completion for sample in samples])
        fixed: list[tuple[Tensor, Tensor | None]] = []  # old and reference log-probabilities
        counts: Counter[str] = Counter()
        gap = 0.0

        for epoch in range(epochs):
            self.optimizer.zero_grad()
            figures: Counter[str] = Counter()
            for number, batch in enumerate(batches):
                members = [samples[i] for i in batch.members]
                reference = None
                if epoch == 0 and self._reference:
                    with torch.no_grad(), self._model.using(self._reference):
                        reference, _ = batch.score(self._model, self._temperature)
                log_prob, entropy = batch.score(self._model, self._temperature)
                sampled, listed, advantage, weight = log_prob.new_tensor(
                    [
                        (choice.log_prob, choice.listed, each.advantage, each.weight)
                        for each in members
                        for choice in each.completion.choices
                    ]
                ).T
                if epoch == 0:  # the weights are still those that played
                    fixed.append((log_prob.detach(), reference))
                    gap = max(gap, float((log_prob.detach() - sampled).abs().max()))
                    counts["tokens/chosen"] += len(log_prob)
                    counts["tokens/computed"] += batch.tokens
                parts = self._loss(Tokens(log_prob, entropy, *fixed[number], advantage, listed))
                self._accelerator.backward(parts["loss"] @ weight)
                figures.update(
                    {name: float(part.detach() @ weight) for name, part in parts.items()}
                )
            norm = float(self._accelerator.clip_grad_norm_(self._parameters, _MAX_GRAD_NORM))
            if not (isfinite(norm) and isfinite(figures["loss"])):
                return {"skipped": 1}
            self.optimizer.step()

        represented = sum(len(each.completion.prompt + each.completion.tokens) for each in samples)
        checks = {"grad_norm": norm, "sampler_gap": gap, "tokens/represented": represented}
        return {**figures, **counts, **checks}

    def _samples(
        self, episodes: Sequence[Episode], advantages: Sequence[Sequence[float]]
    ) -> list[_Sample]:
        """A sequence is all that the policy chose in an episode; one with no choice is left out."""
        sequences = [
            [
                (turn.completion, advantage)
                for turn, advantage in zip(episode.turns, by_turn, strict=True)
                if turn.completion and turn.completion.choices
            ]
            for episode, by_turn in zip(episodes, advantages, strict=True)
        ]
        sequences = [turns for turns in sequences if turns]
        lengths = [sum(len(completion.choices) for completion, _ in turns) for turns in sequences]
        weights = self._loss.token_weights(lengths) if lengths else []
        return [
            _Sample(completion, advantage, weight)
            for turns, weight in zip(sequences, weights, strict=True)
            for completion, advantage in turns
        ]
