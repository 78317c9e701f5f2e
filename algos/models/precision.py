"""Fitting a network to its hardware: number formats and quantisation."""

from typing import Any

import torch
from transformers import BitsAndBytesConfig
from transformers.utils.quantization_config import Mxfp4Config

from algos.hardware import Hardware
from algos.models.sharding import shard_count

# On a GPU, transformers would otherwise fetch kernels from the Hub, which an offline node cannot.
NO_HUB_KERNELS: dict[str, Any] = {"use_kernels": False}
_LARGE = 2e9  # weights in a model's layers, above which `auto` quantises them


def published_quantisation(config: Any) -> str | None:
    """The method by which the checkpoint's own weights are quantised, if they are."""
    stored = getattr(config, "quantization_config", None)
    return str(dict(stored).get("quant_method", "bitsandbytes")) if stored else None


def uses_nf4(hardware: Hardware, config: Any, *, full: bool) -> bool:
    """It changes the policy, so it follows from the model alone, and not from the free memory."""
    if hardware.quantisation != "auto":
        return hardware.quantisation == "nf4"
    text = config.get_text_config()
    inner = getattr(text, "intermediate_size", None)
    inner = inner if isinstance(inner, int) else 4 * text.hidden_size
    weights = text.num_hidden_layers * text.hidden_size * (4 * text.hidden_size + 3 * inner)
    return not full and weights > _LARGE


def loading_options(hardware: Hardware, *, full: bool, config: Any) -> dict[str, Any]:
    """For `from_pretrained`. Trained weights stay in float32, or small updates would round away."""
    dtype = getattr(torch, hardware.dtype)
    on_card = hardware.device == "cuda" and shard_count(hardware) == 1
    device = torch.cuda.current_device() if on_card else "cpu"  # this process's
    options = {"dtype": torch.float32 if full else dtype, "device_map": {"": device}}
    published = published_quantisation(config)
    if published == "mxfp4":  # gpt-oss's, whose kernels have no backward pass
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    elif uses_nf4(hardware, config, full=full) and not published:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    return options


def finish(network: Any, hardware: Hardware, *, full: bool) -> None:
    if full and hardware.dtype != "float32":
        for entry in (network, network.base_model):  # TRL's trainers call the second
            lower = torch.autocast(hardware.device, getattr(torch, hardware.dtype))
            entry.forward = lower(entry.forward)
    for module in network.modules():
        # On some CPUs, bitsandbytes would repack the weights for inference only, and for good.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
