"""One optimiser step that is either finite or not taken."""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from algos._course import MAX_GRAD_NORM
from algos._language_model import LanguageModel
from rlenvs import UsageError


def adamw(parameters: Sequence[Tensor]) -> torch.optim.AdamW:
    return torch.optim.AdamW(parameters, weight_decay=0.0, fused=True)


class Optimiser:
    def __init__(self, model: LanguageModel) -> None:
        self._model, device = model, model.network.device.type
        self._accelerator = Accelerator(cpu=device == "cpu", mixed_precision="no")
        if self._accelerator.num_processes > 1:
            raise UsageError("Training runs in one process. Start it with plain `python`.")
        self.adam = adamw(list(model.trainable().values()))
        # Small gradients round to zero in float16 unless the loss is scaled up first.
        self._scaler = torch.amp.GradScaler(device, enabled=model.hardware.dtype == "float16")

    def backward(self, loss: Tensor) -> None:
        self._accelerator.backward(self._scaler.scale(loss))

    def step(self, accumulate: Callable[[], dict[str, float]]) -> dict[str, float] | None:
        """`accumulate` calls `backward` and returns figures. None if the step was not finite."""

        def afresh() -> dict[str, float]:
            self.adam.zero_grad()
            return accumulate()

        parameters = [each for group in self.adam.param_groups for each in group["params"]]
        while True:
            figures = self._model.within_memory(afresh, "micro_batch_tokens")
            if not isfinite(figures["loss"]):
                return None
            self._scaler.unscale_(self.adam)
            norm = float(self._accelerator.clip_grad_norm_(parameters, MAX_GRAD_NORM))
            if isfinite(norm):
                self._scaler.step(self.adam)
            scale = self._scaler.get_scale()
            self._scaler.update()
            if isfinite(norm):
                scaling = {"loss_scale": scale} if self._scaler.is_enabled() else {}
                return figures | {"grad_norm": norm} | scaling
            # A batch is too dear to throw away, so an overflow is tried again at the lower scale.
            if not 1 <= self._scaler.get_scale() < scale:
                return None

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self.adam.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state["adam"])
        self._scaler.load_state_dict(state["scaler"])
