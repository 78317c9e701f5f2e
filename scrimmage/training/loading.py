"""Loading the model, once it is known to fit."""

import gc

import transformers

from algos import distributed
from algos.hardware import Hardware, require_device
from algos.models import Model
from algos.models.chat.template import PLAIN
from algos.models.language_model import LanguageModel
from algos.models.loading import estimate_memory, load_model
from algos.models.loading.architectures import load_config
from algos.models.memory import available_gb
from algos.models.precision import published_quantisation, uses_nf4
from algos.models.sharding import shard_count
from algos.sampling import RemoteSampler
from rlenvs import UsageError
from scrimmage.config.job import Job
from scrimmage.runtime.console import say, warn
from scrimmage.store.settings import result_settings


def load(model: Model, job: Job) -> LanguageModel:
    if job.stages and job.settings.train.needs_adapter and not model.adapter:
        raise UsageError(
            "This run continues an adapter. Give model.adapter=outputs/RUN/adapter, or "
            "start from the bare model with train.needs_adapter=false, and perhaps warmup=sft."
        )
    _require_same_settings(job)
    require_device(job.hardware)
    if shard_count(job.hardware) > 1:
        _require_shardable(model, job)
    hardware = distributed.on_main(lambda: _fitted(model, job.hardware, training=bool(job.stages)))
    transformers.logging.disable_progress_bar()
    loaded = load_model(model, hardware, job.settings.seed)
    if loaded.chat.tokenizer.chat_template == PLAIN and not model.chat_template:
        warn(
            f"{model.name} has no chat template, so turns are marked 'User:' and 'Assistant:'. "
            "model.chat_template names another."
        )
    return loaded


def _require_same_settings(job: Job) -> None:
    """Each rank takes its own optimiser step, so with other settings the weights would diverge."""
    main, *others = distributed.all_gather(result_settings(job.config))
    for rank, own in enumerate(others, 1):
        for key in sorted(main.keys() | own.keys()):
            if repr(main.get(key)) != repr(own.get(key)):
                raise UsageError(
                    f"{key} is {main.get(key)} on rank 0, and {own.get(key)} on rank {rank}. Give "
                    "every node the same command and files, and name a gpu_tier if they differ."
                )


def _require_shardable(model: Model, job: Job) -> None:
    sampler = getattr(job.new_sampler, "func", None)
    if model.full_finetune or any(stage.engine for stage in job.stages):
        raise UsageError(
            "gpu_tier.fsdp is for LoRA on the native learner. To shard a model that is trained "
            "whole, drop it, and use engine=trl with TRL's own FSDP or DeepSpeed."
        )
    if not (isinstance(sampler, type) and RemoteSampler in sampler.__mro__):
        raise UsageError("gpu_tier.fsdp leaves no rank a whole model to sample. Set sampler=vllm.")
    config = load_config(model)
    if uses_nf4(job.hardware, config, full=False):
        raise UsageError("NF4 weights cannot be sharded. Set gpu_tier.quantisation=none.")
    if published_quantisation(config) not in (None, "mxfp4"):  # which is dequantised as it loads
        raise UsageError(f"{model.name} is quantised, so it cannot be sharded. Use its original.")


def _fitted(model: Model, tier: Hardware, *, training: bool) -> Hardware:
    """The tier, with token budgets that suit this model and the memory that is free."""
    memory = estimate_memory(model, tier, training=training)
    if memory.fixed_gb > 0.1:
        gc.collect()  # the model of a sweep's last job, whose layers refer to themselves
    available = available_gb(tier)
    if memory.fixed_gb > available:
        raise UsageError(
            f"{model.name} needs {memory.fixed_gb:.0f} GB for its weights and optimiser alone, "
            f"and {available:.0f} are available. Use a smaller model, such as "
            "model=smollm2_135m, or LoRA with gpu_tier.quantisation=nf4."
        )
    hardware = memory.fit(tier, available)
    lowered = " and ".join(
        f"{budget}={getattr(hardware, budget)}"
        for budget in ("micro_batch_tokens", "cache_tokens")
        if getattr(hardware, budget) != getattr(tier, budget)
    )
    total = memory.total_gb(hardware)
    say(
        f"Loading {model.name} on gpu_tier={tier.name}, in {tier.dtype}: "
        f"about {total:.1f} of {available:.0f} GB" + (lowered and f", with {lowered}")
    )
    if total > available:
        warn(
            "That may not fit. Lower gpu_tier.micro_batch_tokens and "
            "gpu_tier.cache_tokens, or set gpu_tier.activation_checkpointing=true."
        )
    return hardware
