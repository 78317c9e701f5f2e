"""A stage of SFT through TRL's stock SFTTrainer, on the native trainer's batches."""

from collections.abc import Generator
from math import isfinite
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from algos import distributed
from algos.engines.model_state import common_settings, preserving_state
from algos.engines.steps import Emit, as_generator
from algos.learner.batch import Metrics
from algos.learner.optimiser import NonFiniteGuard, adamw
from algos.models.language_model import LanguageModel
from algos.trainers import Supervised
from algos.trainers.base import TrainingSetup
from algos.trainers.supervised import SupervisedData
from rlenvs.seeding import derive_seed


class TrlSftTrainer(TrainerCallback):
    """It runs on the main process alone, and has a state to save only between steps."""

    def __init__(self, algorithm: Supervised, setup: TrainingSetup, model: LanguageModel) -> None:
        self._algorithm, self._model, self._seed = algorithm, model, setup.task_sampler.seed
        self._data = SupervisedData(algorithm, setup, model)
        self.steps, self.notes = self._data.steps, self._data.notes
        self._adam, self._guard = adamw(model), NonFiniteGuard()
        self._step, self._between_steps = 0, True

    def start(self, steps_before: int, state: dict[str, Any] | None) -> None:
        if state:
            self._data.require_digest(state["data"])
            self._model.restore(state["learner"]["weights"])
            self._adam.load_state_dict(state["learner"]["optimiser"]["adam"])
            self._guard.skipped_in_a_row = state["learner"]["skipped_in_a_row"]

    def state_dict(self, steps_done: int) -> dict[str, Any] | None:
        if not self._between_steps or self._step != steps_done:
            return None
        learner = {
            "weights": self._model.trainable(),
            "optimiser": {"adam": self._adam.state_dict()},
            "skipped_in_a_row": self._guard.skipped_in_a_row,
        }
        return {"learner": learner, "data": self._data.digest}

    def train(self, steps_done: int) -> Generator[Metrics, None, None]:
        self._step = steps_done
        idle: Generator[Metrics, None, None] = ({} for _ in range(steps_done, self.steps))
        return as_generator(self._train) if distributed.is_main() else idle

    def _train(self, emit: Emit) -> None:
        steps, self._emit, self._tokens = range(self._step + 1, self.steps + 1), emit, 0.0
        rows = [example.as_row() for step in steps for example in self._data.batch(step)]
        if not rows:
            return
        with (
            TemporaryDirectory() as unused,
            distributed.single_process(),
            preserving_state(self._model.network, dropout=True) as network,
        ):
            trainer = SFTTrainer(
                network,
                self._config(unused, len(steps), max(len(row["input_ids"]) for row in rows)),
                train_dataset=Dataset.from_list(rows),
                processing_class=self._model.chat.tokenizer,
                optimizers=(self._adam, torch.optim.lr_scheduler.LambdaLR(self._adam, lambda _: 1)),
                callbacks=[self],
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()

    def _config(self, folder: str, steps: int, longest: int) -> SFTConfig:
        hardware, batch = self._model.hardware, self._algorithm.batch_size
        fitting = max(1, hardware.micro_batch_tokens // longest)
        rows = max(each for each in range(1, min(batch, fitting) + 1) if batch % each == 0)
        config = SFTConfig(
            output_dir=folder,
            max_steps=steps,
            per_device_train_batch_size=rows,
            gradient_accumulation_steps=batch // rows,
            train_sampling_strategy="sequential",
            dataset_kwargs={"skip_prepare_dataset": True},
            max_length=None,
            logging_steps=1,
            **common_settings(hardware),
        )
        config._n_gpu = min(1, config.n_gpu)  # TRL refuses a process that sees several
        return config

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began, step = perf_counter(), self._step + 1
        self._rate = self._algorithm.learning_rate_at(step, self.steps)
        self._adam.param_groups[0]["lr"] = self._rate
        torch.manual_seed(derive_seed("dropout", self._seed, step))

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._between_steps = False
        gradients = [each.grad for each in self._model.trainable().values()]
        self._finite = all(each.isfinite().all() for each in gradients if each is not None)
        if not self._finite:
            self._adam.zero_grad()  # AdamW passes over a parameter with no gradient

    def on_log(self, args: Any, *_: Any, logs: dict[str, float], **__: Any) -> None:  # type: ignore[override]
        if "loss" not in logs:  # the closing summary
            return
        # With loss scaling, a few gradients overflow by design while the scale is found.
        overflowed = args.fp16 and isfinite(logs["loss"])
        self._guard.record(skipped=not (self._finite or overflowed))
        metrics: Metrics = {"overflowed" if overflowed else "skipped": 1}
        if self._finite:
            metrics = {name: logs[name] for name in ("loss", "entropy", "grad_norm")}
            metrics["token_accuracy"] = logs["mean_token_accuracy"]
        metrics["tokens/computed"], self._tokens = (
            logs["num_tokens"] - self._tokens,
            logs["num_tokens"],
        )
        self._step, self._between_steps = self._step + 1, True
        self._model.network.eval()  # the caller may evaluate; TRL switches back by itself
        timing = {"learning_rate": self._rate, "seconds/update": perf_counter() - self._began}
        self._emit(metrics | timing)
