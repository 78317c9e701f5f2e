"""A stage of RL through TRL's stock GRPOTrainer. Rollouts are ours, the update TRL's."""

import logging
import os
from collections.abc import Callable, Generator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from math import isfinite
from pathlib import Path
from time import perf_counter
from typing import Any

from accelerate.utils.memory import clear_device_cache
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.grpo_trainer import GRPOTrainer

from algos import distributed
from algos.engines.colocated_vllm import one_engine_for
from algos.engines.generation import TrlSampler
from algos.engines.model_state import moved_to, preserving_state
from algos.engines.rows import AppendingAgent, Row, centred, dry_run, rows_of
from algos.engines.settings import Plan
from algos.engines.steps import Emit, as_generator
from algos.learner.batch import Metrics
from algos.models import Model
from algos.models.language_model import LanguageModel
from algos.models.loading import load_model
from algos.rollouts.collector import RolloutCollector
from algos.sampling import Sampler
from algos.sampling.data_parallel import on_all_ranks, sampling_round
from algos.trainers import PolicyGradient
from algos.trainers.base import Rollouts, TrainingSetup
from rlenvs import UsageError

_HEADROOM = 2  # an episode may be this many times as long as the random one of the dry run
_OUR_NAMES = {
    **{name: name for name in ("loss", "entropy", "kl", "grad_norm")},
    "clip_ratio/region_mean": "clip_fraction",
}


class TrlGrpoTrainer:
    """Only TRL's own checkpoint holds its optimiser, so a run can resume only at `saves_at`."""

    notes = ()

    def __init__(
        self,
        settings: Mapping[str, Any],
        algorithm: PolicyGradient,
        setup: TrainingSetup,
        model: LanguageModel,
        source: Model,
        folder: Path,
        saves_at: Callable[[int], bool],
        row_limits: list[int],  # each stage adds its own, since they share one vLLM engine
    ) -> None:
        tasks, decoding, self.steps = setup.task_sampler, setup.decoding, setup.steps
        last, continuations = distributed.on_main(lambda: dry_run(tasks, setup.rollout))
        for _, messages in continuations[:1]:
            model.chat.after_last_reply(messages)  # refuses a template that rewrites the past
        allowances = (tasks.example(level).env.reply_tokens for level in tasks.curriculum.levels)
        reply = decoding.max_tokens or distributed.on_main(lambda: max(allowances))
        row = len(model.chat.encode(last)) + reply
        limit = _HEADROOM * (row + len(continuations) * reply)
        row_limits.append(min(limit, model.context_tokens or limit))
        how = (decoding.temperature, settings, self.steps, tasks.seed, reply, row, folder)
        self._plan, self._model, self._source = Plan(algorithm, setup.rollout, *how), model, source
        self._decoding, self._saves_at, self._row_limits = decoding, saves_at, row_limits
        self._collector = RolloutCollector(
            setup.rollout, tasks, algorithm.group_filter, algorithm.overlong
        )
        self._steps_done, self._between_steps = 0, True

    def start(self, steps_before: int, state: dict[str, Any] | None) -> None:
        self._steps_before = steps_before
        saves = (step for step in range(self.steps) if self._saves_at(steps_before + step))
        self._saves = {0, self.steps, *saves}
        self._reference = None  # on the host: it is only for resuming, and TRL makes its own
        if self._plan.algorithm.needs.reference:
            weights = self._model.trainable().items()
            self._reference = {name: each.detach().to("cpu", copy=True) for name, each in weights}
        if state:
            self._reference = state["learner"]["reference"]
            self._model.restore(state["learner"]["weights"])
            if distributed.is_main():
                self._collector.load_state_dict(state["collector"])

    def state_dict(self, steps_done: int) -> dict[str, Any] | None:
        if not (self._between_steps and self._steps_done == steps_done in self._saves):
            return None
        learner = {"weights": self._model.trainable(), "reference": self._reference}
        return {"learner": learner, "collector": self._collector.state_dict()}

    def train(self, steps_done: int) -> Generator[Metrics, None, None]:
        self._steps_done = steps_done
        return as_generator(self._train)

    def _train(self, emit: Emit) -> None:
        if self._steps_done == self.steps:
            return
        resume = self._plan.folder / f"checkpoint-{self._steps_done * self._plan.updates}"
        if self._steps_done and not resume.exists():
            raise UsageError(f"{resume} is missing. Restore it, or choose another hydra.run.dir.")
        self._emit, self._between_steps = emit, False
        if self._reference:
            # TRL takes its reference from the weights that it is given, and then loads its
            # checkpoint, which under DeepSpeed holds only those that are trained.
            self._model.restore(self._reference)
        plan = replace(self._plan, longest_row=max(self._row_limits))
        _TrlRun(self, plan, str(resume) if self._steps_done else None).train()

    def _collect(self, sampler: Sampler) -> list[Row]:
        self._began, self._between_steps = perf_counter(), False
        agent = AppendingAgent(self._model, sampler, self._decoding)
        step = self._steps_before + self._steps_done + 1
        groups, self._metrics = sampling_round(
            sampler, lambda: self._collector.collect(agent, step)
        )
        self._sampled, self.rollouts = perf_counter(), Rollouts(self._collector.sampled)
        return rows_of(groups, self._plan.rollout, self._model.chat.end_of_turn)

    def _finish_step(self, metrics: Metrics, updated: float) -> None:
        self._steps_done, self._between_steps = self._steps_done + 1, True
        rollout, update = self._sampled - self._began, updated - self._sampled
        self._model.network.eval()  # the caller may evaluate; TRL switches back by itself
        self._emit(self._metrics | metrics | {"seconds/rollout": rollout, "seconds/update": update})


class _TrlRun(TrainerCallback):
    """One call of GRPOTrainer.train, and the callbacks that report its steps to the stage."""

    def __init__(self, stage: TrlGrpoTrainer, plan: Plan, resume: str | None) -> None:
        self._stage, self._plan, self._resume = stage, plan, resume
        self._model, self._source, self._saves = stage._model, stage._source, stage._saves

    def train(self) -> None:
        os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")  # of `rollout_func`
        logging.getLogger(GRPOTrainer.__module__).addFilter(_is_unexpected)
        distributed.broadcast(self._model.trainable().values())
        if not self._is_sharded():
            self._train(self._model)
            return
        # Sharding is in place, and evaluation needs a whole model, which waits on the host.
        self._device = self._model.network.device
        with moved_to("cpu", self._model.network):
            self._train(self._copy())
            del self._trainer, self._sampler
            clear_device_cache(garbage_collection=True)

    def _copy(self) -> LanguageModel:
        model = load_model(self._source, self._model.hardware, self._plan.seed)
        model.restore(self._model.trainable())
        return model

    def _train(self, model: LanguageModel) -> None:
        plan = self._plan
        prompts = [""] * plan.rollout.groups * plan.steps  # `_rows` chooses the tasks
        with preserving_state(model.network, dropout=False) as network, one_engine_for(self._model):
            self._trainer = GRPOTrainer(
                network,
                _reward,
                plan.config(model.hardware, distributed.world_size()),
                train_dataset=Dataset.from_dict({"prompt": prompts}),
                processing_class=model.chat.tokenizer,
                rollout_func=self._rows,
                callbacks=[self],
            )
            self._sampler = on_all_ranks(TrlSampler(self._trainer, model.chat.stop_tokens))
            self._trainer.remove_callback(PrinterCallback)
            self._trainer.train(resume_from_checkpoint=self._resume)

    def _is_sharded(self) -> bool:
        return any(
            self._plan.passed_on.get(name)
            or os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true"
            for name in ("deepspeed", "fsdp")
        )

    def _rows(self, *_: Any) -> dict[str, Any]:
        batch = self._stage._collect(self._sampler)
        if self._plan.passed_on.get("scale_rewards") != "batch":  # whose spread it would change
            batch = centred(batch, self._plan.rollout.group_size)
        real = [row.reward is not None for row in batch]
        rows, self._has_any, self._has_all = distributed.own_shard(batch), any(real), all(real)
        columns = {name: [getattr(row, name) for row in rows] for name in Row._fields}
        return columns if self._trainer.use_vllm else columns | {"logprobs": None}

    def _step(self) -> int:
        """The stage's step to which TRL's latest optimiser step belongs."""
        return -(-int(self._trainer.state.global_step) // self._plan.updates)

    def on_step_begin(self, args: Any, state: Any, *_: Any, optimizer: Any, **__: Any) -> None:  # type: ignore[override]
        step = state.global_step // self._plan.updates + 1
        self._rate = self._plan.algorithm.learning_rate_at(step, self._plan.steps)
        for group in optimizer.param_groups:
            group["lr"] = self._rate

    def on_pre_optimizer_step(self, *_: Any, optimizer: Any, **__: Any) -> None:  # type: ignore[override]
        if not self._has_any:
            optimizer.zero_grad()  # or momentum alone would move the weights

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = control.should_log and self._step() in self._saves

    def on_log(self, args: Any, *_: Any, logs: dict[str, Any], **__: Any) -> None:  # type: ignore[override]
        if "loss" not in logs:  # the closing summary
            return
        metrics = {ours: logs[name] for name, ours in _OUR_NAMES.items() if name in logs}
        # With loss scaling, a few gradients overflow by design, and those steps are not taken.
        if not isfinite(logs["loss"] + (0 if args.fp16 else logs.get("grad_norm", 0))):
            raise FloatingPointError("TRL's loss or its gradient was not finite.")
        unreliable = () if self._has_all else ("entropy", "kl", "clip_fraction")  # of padding rows
        known = {
            name: each
            for name, each in metrics.items()
            if name not in unreliable and each is not None and isfinite(each)
        }
        known |= {} if "grad_norm" in known else {"overflowed": 1}
        self._outcome = known | {"learning_rate": self._rate}, perf_counter()
        if self._step() not in self._saves:
            self._stage._finish_step(*self._outcome)

    def on_save(self, *_: Any, **__: Any) -> None:
        accelerator = self._trainer.accelerator
        if sharded := self._is_sharded():
            weights = accelerator.get_state_dict(self._trainer.model_wrapped)
            if distributed.is_main():
                self._model.restore(weights)
        accelerator.wait_for_everyone()  # until each has written its part
        # The caller validates only at a step that is saved.
        with moved_to(self._device, self._model.network) if sharded else nullcontext():
            self._stage._finish_step(*self._outcome)
        distributed.barrier()  # TRL's own waits could time out while the main process saves


def _is_unexpected(record: logging.LogRecord) -> bool:
    """TRL warns of each row with no weight, and of options that only its reference model takes."""
    expected = ("All reward functions returned None", "You passed `model_init_kwargs`")
    return not any(each in record.getMessage() for each in expected)  # after Accelerate's prefix


def _reward(reward: list[float | None], **_: Any) -> list[float | None]:
    return reward
