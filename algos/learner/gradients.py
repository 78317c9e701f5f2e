"""The forward and backward passes, over one rank's shard of a batch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from algos import distributed
from algos.critics import Critic
from algos.learner.batch import Sample
from algos.learner.logprobs import MicroBatch, MicroBatches
from algos.learner.value_head import ValueHead
from algos.losses import Loss, Tokens
from algos.models import Model
from algos.models.language_model import LanguageModel
from algos.models.loading import load_model
from algos.sampling import Completion


class Scored(NamedTuple):
    log_probs: list[float]
    value: float  # the critic's, at the prompt's last token


class ShardResult(NamedTuple):
    sums: Counter[str]  # of the loss's parts, each token times its weight
    log_probs: list[list[float]]  # by sample


class GradientWorker:
    """Every rank has one, and calls each method at once, with its own shard."""

    def __init__(
        self,
        model: LanguageModel,
        loss: Loss,
        temperature: float,
        critic: Critic | None,
        teacher: Model | None,
    ) -> None:
        self._model, self._loss, self._temperature, self._critic = model, loss, temperature, critic
        self.keeps_sequences_whole = getattr(loss, "needs_sequences", False)
        self._teacher = load_model(teacher, model.hardware, seed=0) if teacher else None
        self.value_head = ValueHead(model.width).to(model.network.device)
        self._parameters = [*model.trainable().values()]
        self._parameters += self.value_head.parameters() if critic else ()

    @torch.no_grad()
    def score(self, completions: Sequence[Completion], by_teacher: bool) -> list[Scored]:
        model = self._teacher if by_teacher and self._teacher else self._model
        with_values = self._critic is not None and not by_teacher
        while True:
            with model.halving_on_oom("micro_batch_tokens"):
                found: dict[int, Scored] = {}
                for batch in MicroBatches(model, completions, with_states=with_values):
                    log_prob, *_, states = batch.score(model, self._temperature)
                    values = self.value_head(states) if with_values else None
                    numbers = [0.0] * len(batch.members) if values is None else values.tolist()
                    scored = map(Scored, batch.by_member(log_prob), numbers)
                    found |= dict(zip(batch.members, scored, strict=True))
                return [found[index] for index in range(len(completions))]

    def accumulate(
        self, samples: Sequence[Sample], turns: int, loss_scale: float, dropout_seed: int | None
    ) -> ShardResult:
        """Leaves every rank with the gradient of all ranks' `turns`, times `loss_scale`."""
        model, completions = self._model, [sample.completion for sample in samples]
        units = [sample.sequence for sample in samples] if self.keeps_sequences_whole else None
        seed = None if dropout_seed is None else dropout_seed + distributed.rank()
        while True:
            with model.halving_on_oom("micro_batch_tokens"), model.dropout(seed):
                for parameter in self._parameters:
                    parameter.grad = None
                result = ShardResult(Counter(), [[]] * len(samples))
                with_states = self._critic is not None
                for batch in MicroBatches(model, completions, with_states=with_states, units=units):
                    (loss_scale * self._loss_of(batch, samples, turns, result)).backward()
                break
        distributed.all_reduce_gradients(self._parameters)
        return result

    def _loss_of(
        self, batch: MicroBatch, samples: Sequence[Sample], turns: int, result: ShardResult
    ) -> Tensor:
        """A micro-batch's part of the loss. Its metrics and log-probabilities go into `result`."""
        members = [samples[index] for index in batch.members]
        scores = batch.score(self._model, self._temperature)
        current = batch.by_member(scores.log_prob)

        def column(by_member: Iterable[Iterable[float] | None]) -> Tensor:
            return scores.log_prob.new_tensor([*chain(*(each or () for each in by_member))])

        def repeated(by_member: Iterable[float]) -> Tensor:
            return column(
                [each] * n for each, n in zip(by_member, batch.choice_counts, strict=True)
            )

        tokens = Tokens(
            scores.log_prob,
            scores.entropy,
            column(each.old or own for each, own in zip(members, current, strict=True)),
            column(each.reference for each in members) if self._loss.needs_reference else None,
            repeated(each.advantage for each in members),
            column([batch.listed]),
            scores.uniform_kl,
            sampler_log_prob=column([c.log_prob for c in m.completion.choices] for m in members),
            teacher_log_prob=column(each.teacher for each in members) if self._teacher else None,
            sequence=repeated(each.sequence for each in members).long()
            if self.keeps_sequences_whole
            else None,
            is_argmax=scores.is_argmax,
        )
        weights = repeated(each.weight for each in members)
        parts = {name: part @ weights for name, part in self._loss(tokens).items()}
        if self._critic:
            errors = self.value_head(scores.states) - column([m.value_target] for m in members)
            parts["value_loss"] = errors.square().sum() / (2 * turns)
            parts["loss"] = parts["loss"] + self._critic.loss_weight * parts["value_loss"]

        result.sums.update({name: float(part.detach()) for name, part in parts.items()})
        result.sums["tokens/computed"] += batch.tokens
        for index, own in zip(batch.members, current, strict=True):
            result.log_probs[index] = own
        return parts["loss"]
