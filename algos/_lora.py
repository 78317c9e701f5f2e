"""A cheaper way through the linear layers of a model with LoRA, to the same result."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def streamline_lora(network: Any) -> None:
    for layer in filter(_is_plain_lora, network.modules()):
        parts = (layer.lora_dropout["default"], layer.lora_A["default"], layer.lora_B["default"])
        layer.forward = partial(_lora, layer, *parts)
    head = network.get_output_embeddings()
    if head.__class__ is nn.Linear:
        head.forward = partial(_linear, head)


def as_stock(network: Any) -> None:
    """Undo that, for a trainer that may shard the weights and must see each layer called."""
    for layer in network.modules():
        if getattr(vars(layer).get("forward"), "func", None) in (_lora, _linear):
            del layer.forward


def _is_plain_lora(layer: Any) -> bool:
    return (
        type(layer) is LoraLinear
        and type(layer.base_layer) is nn.Linear
        and layer.base_layer.weight.dtype != torch.float16  # too narrow for a new adapter's product
        and not layer.lora_variant
        and layer.lora_B["default"].bias is None
    )


def _lora(layer: Any, dropout: Any, first: Any, second: Any, inputs: Tensor, **options: Any) -> Any:
    """Adds the adapter's product in place, where PEFT makes three more tensors of that size."""
    unusual = layer.disable_adapters or layer.merged or len(layer.r) > 1
    if unusual or options or torch.is_autocast_enabled(inputs.device.type):
        return LoraLinear.forward(layer, inputs, **options)
    rows = inputs.flatten(0, -2)
    kept = dropout(rows) if layer.training else rows
    narrow = nn.functional.linear(kept, first.weight.to(rows.dtype))
    outputs = _linear(layer.base_layer, rows)
    outputs.addmm_(narrow, second.weight.to(rows.dtype).T, alpha=layer.scaling["default"])
    return outputs.unflatten(0, inputs.shape[:-1])


def _linear(layer: Any, inputs: Tensor) -> Any:
    weight = layer.weight
    suits = _HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32 and inputs.numel()
    if not suits or weight.requires_grad or layer.bias is not None:
        return nn.functional.linear(inputs, weight, layer.bias)
    return (_Frozen.apply if inputs.requires_grad else _by_onednn)(inputs, weight)


def _by_onednn(inputs: Tensor, weight: Tensor) -> Any:
    """Torch gives float32 to MKL, which on AMD's CPUs takes half as long again over few rows."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, None, "none", [], "")


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Any:
        ctx.weight = weight
        return _by_onednn(inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _by_onednn(gradient, ctx.weight.T), None
