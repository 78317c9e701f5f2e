"""A run's settings in TRL's terms. What TRL cannot do is refused by name."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trl.trainer.grpo_config import GRPOConfig

from algos import distributed
from algos.advantages import GroupRelative
from algos.engines.model_state import common_settings
from algos.engines.rows import NOT_APPENDED, dry_run, follows
from algos.hardware import Hardware
from algos.losses import ClippedSurrogate
from algos.models.precision import NO_HUB_KERNELS
from algos.rollouts import Rollout
from algos.rollouts.model_agent import Decoding
from algos.trainers import PolicyGradient
from algos.trainers.base import TrainingSetup
from rlenvs import UsageError
from rlenvs.core.errors import MachineError

_SET_BY_THE_RUN = {  # set only there, so that the stored config says what happened
    "algo.learning_rate": ("learning_rate",),
    "algo.schedule": ("lr_scheduler_type", "lr_scheduler_kwargs"),
    "algo.lr_warmup_ratio": ("warmup_steps",),
    "algo.epochs": ("num_iterations",),
    "algo.mini_batches": (
        "gradient_accumulation_steps",
        "generation_batch_size",
        "steps_per_generation",
    ),
    "algo.loss.kl_weight": ("beta",),
    "algo.loss.clip_low": ("epsilon",),
    "algo.loss.clip_high": ("epsilon_high",),
    "algo.loss.entropy_weight": ("entropy_coef",),
    "rollout.group_size": ("num_generations",),
    "max_reply_tokens": ("max_completion_length",),
    "train.steps": ("max_steps", "num_train_epochs"),
    "train.temperature": ("temperature",),
    "train.top_p": ("top_p",),
    "train.save_every": ("save_strategy", "save_steps", "save_only_model", "save_total_limit"),
    "eval.every": ("eval_strategy", "eval_steps"),
    "logger": ("report_to", "logging_steps", "logging_strategy", "logging_first_step"),
    "hydra.run.dir": ("output_dir", "resume_from_checkpoint", "ignore_data_skip"),
    "mode=export": ("push_to_hub",),
    "model.thinking": ("chat_template_kwargs",),
    "seed": ("seed",),
}
_RESHAPING = (  # the distribution that is sampled from
    *("top_k", "min_p", "repetition_penalty"),
    *("generation_kwargs", "vllm_structured_outputs_regex"),
)


@dataclass(frozen=True)
class Plan:
    """What every process needs, to build its GRPOTrainer."""

    algorithm: PolicyGradient
    rollout: Rollout
    temperature: float
    passed_on: Mapping[str, Any]
    steps: int
    seed: int
    reply_tokens: int
    row_tokens: int  # of a typical episode
    folder: Path  # for TRL's own checkpoints
    longest_row: int | None = None  # that any stage should need, for vLLM to make room for

    @property
    def updates(self) -> int:
        """TRL's steps in each of the run's."""
        return self.algorithm.epochs * self.algorithm.mini_batches

    def config(self, hardware: Hardware, processes: int) -> GRPOConfig:
        algorithm: Any = self.algorithm
        loss, rows = algorithm.loss, self.rollout.groups * self.rollout.group_size
        each_update = rows // (algorithm.mini_batches * processes)
        fitting = max(1, hardware.micro_batch_tokens // self.row_tokens)
        at_once = self.passed_on.get("per_device_train_batch_size") or max(
            each for each in range(1, fitting + 1) if each_update % each == 0
        )
        averaging = {"sequences": "grpo", "tokens": "dapo"}.get(loss.average_over, "dr_grpo")
        settings: dict[str, Any] = common_settings(hardware) | {
            "output_dir": str(self.folder),
            "seed": self.seed % 2**31,
            "max_steps": self.steps * self.updates,
            "logging_steps": self.updates,
            "save_total_limit": 4,  # one more than the run keeps of its own
            "learning_rate": algorithm.learning_rate,
            **({"optim": "adamw_bnb_8bit"} if hardware.optimiser == "adamw_8bit" else {}),
            "lr_scheduler_type": "constant",  # the rate is set before each step
            "num_generations": self.rollout.group_size,
            "generation_batch_size": rows,
            "per_device_train_batch_size": at_once,
            "gradient_accumulation_steps": each_update // at_once,
            "num_iterations": algorithm.epochs,
            "temperature": self.temperature,
            "loss_type": averaging,
            # Only Dr. GRPO reads it, as its constant: each turn is given its own length.
            "max_completion_length": (
                loss.average_over if averaging == "dr_grpo" else self.reply_tokens
            ),
            "scale_rewards": "group" if algorithm.advantage.divide_by_std else "none",
            "beta": loss.kl_weight,
            "epsilon": loss.clip_low,
            "epsilon_high": loss.clip_high,
            "entropy_coef": loss.entropy_weight if loss.entropy_over == "all" else 0.0,
            "disable_dropout": True,  # in the reference that TRL adds
            "model_init_kwargs": dict(NO_HUB_KERNELS),  # likewise
            "dataloader_pin_memory": False,
            "ddp_find_unused_parameters": False,
            **self.passed_on,
        }
        if settings["loss_type"] == "cispo":  # for which TRL reads it as the cap itself
            settings["epsilon_high"] = 1 + loss.clip_high
        if settings.get("use_vllm"):
            settings["generation_kwargs"] = {"max_tokens": self.reply_tokens}
            # Or vLLM would need room for the model's whole context, and might refuse to start.
            settings.setdefault("vllm_max_model_length", self.longest_row)
        config = GRPOConfig(**settings)
        config._n_gpu = min(1, config.n_gpu)  # TRL refuses a process that sees several
        return config


def check(
    passed_on: Mapping[str, Any],
    algorithm: PolicyGradient,
    setup: TrainingSetup,
    hardware: Hardware,
) -> None:
    """All that can be known before the model is loaded."""
    task_sampler, rollout, decoding = setup.task_sampler, setup.rollout, setup.decoding
    if lack := _unsupported(algorithm, decoding):
        raise UsageError(f"engine=trl {lack}, or use engine=native.")
    if not all(follows(*pair) for pair in dry_run(task_sampler, rollout).continuations):
        raise UsageError(NOT_APPENDED)
    _check_passed_on(passed_on)
    rows, at_once = rollout.groups * rollout.group_size, "per_device_train_batch_size"
    if rows % (
        parts := algorithm.mini_batches * distributed.world_size() * passed_on.get(at_once, 1)
    ):
        raise UsageError(
            f"engine=trl needs a step's {rows} episodes to divide by {parts}: algo.mini_batches, "
            f"times the processes, times engine.{at_once}. Change one, or rollout.groups."
        )
    # Sharding would start up as its settings are read.
    unsharded = {k: v for k, v in passed_on.items() if k not in ("deepspeed", "fsdp")}
    with TemporaryDirectory() as unused, distributed.single_process():
        trial = Plan(algorithm, rollout, decoding.temperature, unsharded, 1, 0, 1, 1, Path(unused))
        try:
            trial.config(hardware, processes=1)
        except (TypeError, ValueError) as error:
            raise UsageError(f"TRL refuses the engine's settings: {error}") from error
        finally:
            distributed.reset_accelerate()


def _unsupported(algorithm: object, decoding: Decoding) -> str | None:
    if not isinstance(algorithm, PolicyGradient):
        return f"has no {type(algorithm).__name__}. Use algo=grpo, dr_grpo or dapo"
    if algorithm.needs.critic:
        return "has no critic. Use algo=grpo, dr_grpo or dapo"
    if not isinstance(algorithm.advantage, GroupRelative):
        name = type(algorithm.advantage).__name__
        return f"has only the group-relative advantage, not {name}. Use algo=grpo, dr_grpo or dapo"
    if type(algorithm.loss) is not ClippedSurrogate:
        return f"has no {type(algorithm.loss).__name__} loss. Use algo=grpo, dr_grpo or dapo"
    if algorithm.normalize_advantages:
        return "cannot normalise advantages over the batch. Set algo.normalize_advantages=false"
    if decoding.constrained:
        return "would score constrained decoding over the whole vocabulary. Set decoding=free"
    if decoding.top_p < 1:
        return "would score top-p sampling over the whole vocabulary. Set train.top_p=1"
    return None


def _check_passed_on(settings: Mapping[str, Any]) -> None:
    known = [field.name for field in fields(GRPOConfig)]
    for name in settings:
        if name not in known:
            hint = "".join(f" Did you mean '{each}'?" for each in get_close_matches(name, known, 1))
            raise UsageError(f"TRL's GRPOConfig has no setting '{name}'.{hint}")
        for ours, theirs in _SET_BY_THE_RUN.items():
            if name in theirs:
                raise UsageError(f"engine.{name} is set by the run. Use {ours}.")
        if name in _RESHAPING:
            raise UsageError(
                f"With engine.{name}, TRL would score tokens under another distribution than "
                "they were sampled from. Drop it."
            )
    at_once = settings.get("per_device_train_batch_size", 1)
    if not isinstance(at_once, int) or at_once < 1:
        raise UsageError("engine.per_device_train_batch_size should be a whole number, from 1.")
    if settings.keys() & {"use_transformers_continuous_batching", "use_transformers_paged"}:
        raise UsageError("engine=trl generates with `generate`, or with +engine.use_vllm=true.")
    if settings.get("use_vllm") and not find_spec("vllm"):
        raise MachineError("engine.use_vllm needs vLLM: install Scrimmage with its extra [vllm].")
    if settings.get("deepspeed") and not find_spec("deepspeed"):
        raise MachineError("engine.deepspeed needs DeepSpeed: pip install deepspeed.")
