"""A cheaper way through LoRA layers, to the same result."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn


def streamline_lora(network: Any) -> None:
    for layer in network.modules():
        if type(layer) is not LoraLinear or type(base := layer.base_layer) is not nn.Linear:
            continue
        if base.weight.device.type == "cpu" and base.weight.dtype == torch.float32:
            # Stored by column, it multiplies the few rows of a decoding pass faster.
            base.weight.data = base.weight.data.T.contiguous().T
        first, second = layer.lora_A["default"], layer.lora_B["default"]
        if (
            first.weight.dtype == base.weight.dtype
            and not layer.lora_variant
            and second.bias is None
        ):
            layer.forward = partial(_lora, layer, base, first, second)


def _lora(layer: Any, base: Any, first: Any, second: Any, inputs: Tensor, **options: Any) -> Any:
    """Adds the adapter's product in place, where PEFT makes three more tensors of that size."""
    unusual = layer.training or layer.disable_adapters or layer.merged or len(layer.r) > 1
    if unusual or options or torch.is_autocast_enabled(inputs.device.type):
        return LoraLinear.forward(layer, inputs, **options)
    rows, linear = inputs.flatten(0, -2), nn.functional.linear
    outputs = linear(rows, base.weight, base.bias)
    outputs.addmm_(linear(rows, first.weight), second.weight.T, alpha=layer.scaling["default"])
    return outputs.unflatten(0, inputs.shape[:-1])
