"""Loading a model, with a LoRA adapter unless every weight is trained."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download

from algos.hardware import Hardware
from algos.models import Model, precision, tiny
from algos.models.chat import Chat
from algos.models.language_model import LanguageModel
from algos.models.loading.adapters import (
    adapter_rank,
    save_adapter,
    with_adapter,
    with_new_adapter,
)
from algos.models.loading.architectures import auto_class, has_two_classes, load_config, skeleton
from algos.models.loading.errors import explaining_failure
from algos.models.loading.tokenizers import is_the_models_own, load_tokenizer
from algos.models.memory import Memory, estimate
from algos.models.sharding import shard_count, shard_weights
from rlenvs import UsageError


def estimate_memory(spec: Model, hardware: Hardware, *, training: bool) -> Memory:
    """Reads only the model's config, so it comes before any large download."""
    rank = adapter_rank(spec, spec.adapter) if spec.adapter else spec.lora_rank
    network = skeleton(spec, load_config(spec))
    return estimate(network, hardware, None if spec.full_finetune else rank, training=training)


def fetch_model(spec: Model) -> None:
    """Into the Hugging Face cache, without loading the weights."""
    if spec.name != tiny.NAME and not Path(spec.name).is_dir():
        with explaining_failure(spec.name):
            download(spec.name)
    if spec.adapter:
        adapter_rank(spec, spec.adapter)
        if not Path(spec.adapter).is_dir():
            download(spec.adapter)
    load_tokenizer(spec)


def load_model(spec: Model, hardware: Hardware, seed: int) -> LanguageModel:
    if spec.adapter:
        adapter_rank(spec, spec.adapter)
    config, tokenizer = load_config(spec), load_tokenizer(spec)
    network = _load_base(spec, config, hardware)
    torch.manual_seed(seed)
    if spec.adapter:
        network = with_adapter(spec, network, spec.adapter)
    elif not spec.full_finetune:
        network = with_new_adapter(spec, network)
    precision.finish(network, hardware, full=spec.full_finetune)
    if shard_count(hardware) > 1:
        shard_weights(network, hardware)
    chat = {"thinking": spec.thinking, "empty_system_turn": spec.empty_system_turn}
    model = LanguageModel(network, tokenizer, hardware, **chat)
    model.has_two_classes = has_two_classes(config)
    model.has_own_tokenizer = is_the_models_own(spec)
    return model


def save_model(model: LanguageModel, folder: Path) -> None:
    """The adapter, or with none, every weight; and the tokenizer, unless the base supplies it."""
    has_adapter = hasattr(model.network, "peft_config")
    if has_adapter:
        save_adapter(model.network, folder, for_both_classes=model.has_two_classes)
    else:
        model.network.save_pretrained(folder)
    if not (has_adapter and model.has_own_tokenizer):
        model.chat.tokenizer.save_pretrained(folder)


def has_tool_format(spec: Model) -> bool:
    """Whether its chat template takes tools, and the calls that it writes can be read."""
    return Chat(load_tokenizer(spec), [], thinking=spec.thinking).tools.native


def require_same_tokenizer(teacher: Model, student: LanguageModel) -> None:
    """A teacher scores the student's token ids."""
    if teacher.adapter:
        adapter_rank(teacher, teacher.adapter)
    if load_tokenizer(teacher).get_vocab() != student.chat.tokenizer.get_vocab():
        raise UsageError(
            f"The teacher '{teacher.name}' has another tokenizer than the model that it teaches. "
            "Choose a teacher from the same family."
        )


def _load_base(spec: Model, config: Any, hardware: Hardware) -> Any:
    kind = auto_class(spec, config)
    with explaining_failure(spec.name), tiny.resolved(spec.name) as source:
        network = kind.from_pretrained(
            source,
            # Left to choose, transformers takes sdpa where the model has it, and else eager.
            attn_implementation=None if spec.attention == "sdpa" else spec.attention,
            trust_remote_code=spec.trust_remote_code,
            **precision.NO_HUB_KERNELS,
            **precision.loading_options(hardware, full=spec.full_finetune, config=config),
        )
    if spec.name == tiny.NAME:
        network.name_or_path = network.config.name_or_path = spec.name
    return network


def download(repository: str) -> None:
    """A repository often holds the same weights again, in other formats and in folders."""
    beside = ["*.json", "*.jinja", "*.py"]
    for weights in ("*.safetensors", "*model*.bin"):
        folder = snapshot_download(
            repository, allow_patterns=[weights, *beside], ignore_patterns="*/*"
        )
        if any(Path(folder).glob(weights)):
            return
    raise UsageError(f"'{repository}' has no weights that transformers can load.")
