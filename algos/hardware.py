"""Where a model runs and how much it may hold at once. None of it changes what is learned."""

from typing import Literal

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from rlenvs._errors import CHECKED

__all__ = ["Hardware"]


@dataclass(frozen=True, config=CHECKED)
class Hardware:
    device: Literal["auto", "cpu"]  # `auto` takes a CUDA GPU if there is one
    micro_batch_tokens: PositiveInt  # in one forward and backward pass
    cache_tokens: PositiveInt  # held by the sampler
