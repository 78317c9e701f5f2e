"""The update that every algorithm shares: a batch goes in, and the weights change."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from math import isfinite, isnan
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter

from algos import distributed
from algos.critics import Critic
from algos.learner.batch import Batch, Metrics, Sample
from algos.learner.gradients import GradientWorker, Scored
from algos.learner.optimiser import NonFiniteGuard, Optimiser
from algos.learner.signals import uninterrupted
from algos.losses import Loss
from algos.models import Model
from algos.models.language_model import LanguageModel
from algos.sampling import Completion

_SUMS = ("loss", "value_loss", "tokens/computed")  # any other metric is a mean over tokens


class Learner:
    """The reference model is the policy as it is when the learner is made.

    Every rank has one and is given the whole batch, of which it computes a shard.
    """

    def __init__(
        self,
        model: LanguageModel,
        loss: Loss,
        temperature: float = 1.0,
        critic: Critic | None = None,
        teacher: Model | None = None,
    ) -> None:
        self._model, self._loss, self._has_teacher = model, loss, teacher is not None
        distributed.broadcast(model.trainable().values())
        # Views of the live weights, which stay right even while the reference is swapped in.
        self._weights = {name: each.detach() for name, each in model.trainable().items()}
        self._reference = model.snapshot() if loss.needs_reference else None
        self._worker = GradientWorker(model, loss, temperature, critic, teacher)
        self.optimiser, self._guard = Optimiser(model), NonFiniteGuard()
        if critic:
            head = list(self._worker.value_head.parameters())
            self.optimiser.adam.add_param_group({"params": head, "lr": critic.learning_rate})
        self._batch: Batch | None = None
        self._half_stepped = False

    def update(self, batch: Batch) -> Metrics:
        """Take an optimiser step on each mini-batch. Metrics are means over those steps."""
        self._batch = batch
        if not batch.sequences:
            self._guard.record(skipped=False)
            return {"tokens/chosen": 0}
        if not batch.updates:
            self._score_before_updating(batch)
        self.optimiser.adam.param_groups[0]["lr"] = batch.learning_rate
        mini_batches = batch.remaining()
        for left, sequences in zip(range(len(mini_batches), 0, -1), mini_batches, strict=True):
            metrics = self._compute_gradients(sequences, batch.seed if batch.dropout else None)
            with uninterrupted():  # so that a checkpoint can be taken wherever a signal lands
                if metrics is None or left == 1:
                    self._guard.record(skipped=metrics is None)
                if metrics is not None:
                    self._half_stepped = True
                    self.optimiser.step()
                    self._half_stepped = False
                batch.updates.append(metrics)
            if metrics is None:
                break
        return _summarise(batch)

    def _score_before_updating(self, batch: Batch) -> None:
        """The log-probabilities that stay fixed over the batch's optimiser steps."""
        samples = batch.samples

        def store(name: str, *, by_teacher: bool = False) -> None:
            found = self._score([sample.completion for sample in samples], by_teacher)
            for sample, scored in zip(samples, found, strict=True):
                setattr(sample, name, scored.log_probs)

        if self._reference:
            with self._model.using(self._reference):
                store("reference")
        if self._has_teacher:
            store("teacher", by_teacher=True)
        if batch.mini_batches > 1:  # otherwise the first forward pass gives them
            store("old")

    def _compute_gradients(
        self, sequences: Sequence[Sequence[Sample]], dropout_seed: int | None
    ) -> Metrics | None:
        """Leave one mini-batch's clipped gradient on the weights. None if it is not finite."""
        samples = self._weighted(sequences)
        if self._worker.keeps_sequences_whole:
            shard: Sequence[Sample] = [*chain(*distributed.own_shard(sequences))]
        else:
            shard = distributed.own_shard(samples)
        while True:
            scale = self.optimiser.loss_scale()
            results = distributed.all_gather(
                self._worker.accumulate(shard, len(samples), scale, dropout_seed)
            )
            sums: Counter[str] = Counter()
            for result in results:
                sums.update(result.sums)
            if not isfinite(sums["loss"]):
                return None
            if isfinite(norm := self.optimiser.clip_gradients()):
                break
            # Rollouts are too costly to discard, so an overflow is retried at a lower loss scale.
            if not self.optimiser.lower_loss_scale():
                return None

        for sample, own in zip(samples, chain(*(each.log_probs for each in results)), strict=True):
            sample.old = sample.old or own
        # The weights add up to 1, unless the loss is divided by a constant length.
        total = sum(each.weight * len(each.completion.choices) for each in samples) or 1.0
        metrics = {name: each if name in _SUMS else each / total for name, each in sums.items()}
        return (
            metrics
            | {"grad_norm": norm}
            | ({"loss_scale": scale} if self.optimiser.scales_loss else {})
        )

    def _weighted(self, sequences: Sequence[Sequence[Sample]]) -> list[Sample]:
        """Weigh tokens over the whole mini-batch, so that no later split changes the gradient."""
        lengths = [sum(len(each.completion.choices) for each in turns) for turns in sequences]
        weights = iter(self._loss.token_weights([*filter(None, lengths)]) if any(lengths) else ())
        for index, (turns, length) in enumerate(zip(sequences, lengths, strict=True)):
            weight = next(weights) if length else 0.0
            for sample in turns:
                sample.sequence, sample.weight = index, weight
        return [*chain(*sequences)]

    def values(self, prompts: Sequence[tuple[int, ...]]) -> list[float]:
        """The critic's, read at each prompt's last token."""
        empty = [Completion(prompt, (), (), False, 0) for prompt in prompts]
        return [scored.value for scored in self._score(empty)]

    def _score(self, completions: Sequence[Completion], by_teacher: bool = False) -> list[Scored]:
        own = self._worker.score(distributed.own_shard(completions), by_teacher)
        return [*chain(*distributed.all_gather(own))]

    def unfinished_batch(self, step: int) -> Batch | None:
        """The batch of `step`, if its update has begun, and so has to be finished."""
        batch = self._batch
        return batch if batch and batch.step == step and batch.updates else None

    def state_dict(self, steps_done: int) -> dict[str, Any] | None:
        """Refers to the live tensors, and copies none. None if an optimiser step raised."""
        if self._half_stepped:
            return None
        batch = self.unfinished_batch(steps_done + 1)
        return {
            "weights": self._weights,
            "optimiser": self.optimiser.state_dict(),
            "reference": self._reference,
            "critic": self._worker.value_head.state_dict(),
            "skipped_in_a_row": self._guard.skipped_in_a_row,
            "batch": batch and TypeAdapter(Batch).dump_python(batch),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.restore(state["weights"])
        self.optimiser.load_state_dict(state["optimiser"])
        for name, weights in (self._reference or {}).items():
            weights.copy_(state["reference"][name])
        if state["critic"]:
            self._worker.value_head.load_state_dict(state["critic"])
        self._guard.skipped_in_a_row = state["skipped_in_a_row"]
        self._batch = state["batch"] and TypeAdapter(Batch).validate_python(state["batch"])


def _summarise(batch: Batch) -> Metrics:
    updates = [each for each in batch.updates if each is not None]
    if len(updates) < len(batch.updates):
        return {"skipped": 1}
    metrics = {name: fmean(each[name] for each in updates) for name in updates[0]}
    metrics["tokens/computed"] *= len(updates) / batch.epochs
    if "kl" in metrics:
        metrics["kl"] = updates[0]["kl"]  # from before the weights moved
    completions = [sample.completion for sample in batch.samples]
    gaps = [
        abs(choice.log_prob - old)
        for sample in batch.samples
        for choice, old in zip(sample.completion.choices, sample.old or (), strict=True)
        if not isnan(choice.log_prob)  # it is NaN for a token that was given, and not sampled
    ]
    metrics |= {"sampler_gap": max(gaps)} if gaps else {}
    return metrics | {
        "tokens/chosen": sum(len(each.choices) for each in completions),
        "tokens/represented": sum(len(each.prompt) + len(each.tokens) for each in completions),
    }
