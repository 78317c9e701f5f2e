"""Where a model runs, at what precision, and how much it may hold at once."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveInt
from pydantic.dataclasses import dataclass

from algos.aliases import Aliased
from rlenvs import UsageError
from rlenvs.core.errors import CHECKED

__all__ = ["Hardware"]

_SHORTFALL = 0.9  # a card reports a little less memory than it is sold with


class Gpu(NamedTuple):
    name: str
    memory_gb: float
    generation: int  # CUDA's major compute capability; bfloat16 came with 8


@dataclass(frozen=True, config=CHECKED)
class Hardware(Aliased):
    device: Literal["cpu", "cuda"]
    micro_batch_tokens: PositiveInt  # in one forward and backward pass
    cache_tokens: PositiveInt  # held by the sampler
    name: str = "cpu"
    memory_gb: NonNegativeFloat = 0.0  # that the GPU must have
    dtype: Literal["float32", "float16", "bfloat16"] = "float32"
    quantisation: Literal["none", "nf4", "auto"] = "none"  # auto is NF4 for a large frozen model
    checkpointing: bool = False  # also accepted as `activation_checkpointing`
    optimiser: Literal["adamw", "adamw_8bit"] = "adamw"
    # Of the free memory, to which the two budgets are lowered. None leaves them as they are.
    memory_fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    fsdp: bool = False  # divide the frozen weights among the ranks

    @property
    def activation_checkpointing(self) -> bool:
        """Whether to recompute activations in the backward pass instead of keeping them."""
        return self.checkpointing


def require_device(hardware: Hardware) -> None:
    """Refuse a tier that this machine lacks."""
    if hardware.device == "cpu":
        return
    gpu = find_gpu()
    if gpu is None:
        lack = "a CUDA GPU, and this machine has none that torch can use"
    elif gpu.memory_gb < _SHORTFALL * hardware.memory_gb:
        lack = f"{hardware.memory_gb:g} GB, and this {gpu.name} has {gpu.memory_gb:.0f}"
    elif hardware.dtype == "bfloat16" and gpu.generation < 8:
        lack = f"bfloat16, which this {gpu.name} lacks"
    else:
        return
    raise UsageError(
        f"gpu_tier={hardware.name} needs {lack}. Use gpu_tier={nearest_tier()} here, "
        "or run it on such a machine."
    )


def find_gpu() -> Gpu | None:
    import torch

    if not torch.cuda.is_available():
        return None
    card = torch.cuda.get_device_properties(0)
    return Gpu(card.name, card.total_memory / 2**30, card.major)


def cpu_prefers_bfloat16() -> bool:
    """True if the CPU multiplies in bfloat16 itself. On any other, it is emulated, and slower."""
    import torch

    return torch.cpu._is_amx_tile_supported() or torch.cpu._is_avx512_bf16_supported()


def nearest_tier() -> str:
    gpu = find_gpu()
    if gpu is None:
        return "cpu"
    if gpu.generation < 8 or gpu.memory_gb < _SHORTFALL * 24:
        return "t4"
    if gpu.memory_gb < _SHORTFALL * 40:
        return "a10g"
    return "h100" if gpu.generation >= 9 and gpu.memory_gb >= _SHORTFALL * 80 else "a100"
