"""FSDP2: each rank holds a part of the frozen weights, and gathers a layer's to compute it.

The adapter stays whole on every rank, so the main process alone can save and publish it.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from transformers import GradientCheckpointingLayer

from algos import distributed
from algos.hardware import Hardware

T = TypeVar("T")


def shard_count(hardware: Hardware) -> int:
    return distributed.world_size() if hardware.fsdp else 1


def is_sharded(network: Any) -> bool:
    return isinstance(network, FSDPModule)


def shard_weights(network: Any, hardware: Hardware) -> None:
    """From the host, a layer at a time, so that no card ever holds them all."""
    whole = {each for each in network.parameters() if each.requires_grad}
    if vars(network).get("brought_embeddings"):  # they are saved with the adapter
        whole |= {*network.get_input_embeddings().parameters()}
        whole |= {*network.get_output_embeddings().parameters()}
    for each in whole:
        each.data = each.data.to(hardware.device)
    mesh = init_device_mesh(hardware.device, (distributed.world_size(),))
    layers = [each for each in network.modules() if isinstance(each, GradientCheckpointingLayer)]
    for module in (*layers, network):
        fully_shard(module, mesh=mesh, ignored_params=whole, reshard_after_forward=True)


def in_lockstep(network: Any, passes: Sequence[T]) -> Iterator[T]:
    """A pass gathers weights from every rank, so one that has fewer to make adds empty ones."""
    most = max(distributed.all_gather(len(passes))) if is_sharded(network) else len(passes)
    yield from passes
    for _ in range(most - len(passes)):
        token = torch.zeros((1, 1), dtype=torch.long, device=network.device)
        logits = network(input_ids=token, use_cache=False).logits
        if logits.requires_grad:
            logits.backward(torch.zeros_like(logits))
