"""Collectives for the ranks of one run, which all run the same program.

Environments and the run folder are the main process's alone (`on_main`), so a run means the same
on any number of ranks. With one process, everything here is a plain call.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState, PartialState
from torch import Tensor

from rlenvs.core.errors import MachineError

T = TypeVar("T")

_TIMEOUT = timedelta(days=30)  # the main process may work alone for long; a crash ends the wait
_BUCKET_ELEMENTS = 2**24  # in one collective; an adapter has hundreds of small tensors
_LAUNCHER_VARIABLES = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE"),
    *("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP"),
)

# Over gloo, which waits for a slow rank and notices a dead one at once. NCCL does neither.
_group: Any = None


class RankError(MachineError):
    """Another rank has stopped, and has printed why."""


def join(device: str) -> None:
    """Connect to the ranks that `accelerate launch` or SLURM started with this one."""
    global _group
    # So that a failed collective raises. By default NCCL aborts the process, and nothing is saved.
    os.environ.update(TORCH_NCCL_BLOCKING_WAIT="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0")
    PartialState(cpu=device == "cpu")
    _group = dist.new_group(backend="gloo", timeout=_TIMEOUT)
    reset_accelerate()


def reset_accelerate() -> None:
    """Each of TRL's trainers configures Accelerate, which has no public way to start again."""
    AcceleratorState._reset_state(reset_partial_state=True)


def leave() -> None:
    global _group
    _group = None
    dist.destroy_process_group()


def world_size() -> int:
    return 1 if _group is None else dist.get_world_size()


def rank() -> int:
    return 0 if _group is None else dist.get_rank()


def is_main() -> bool:
    return rank() == 0


def shard(items: Sequence[T]) -> list[Sequence[T]]:
    """One part for each rank. Neighbours stay together, since they share prefixes."""
    bounds = (-(-len(items) * number // world_size()) for number in range(world_size() + 1))
    return [items[start:stop] for start, stop in pairwise(bounds)]


def own_shard(items: Sequence[T]) -> Sequence[T]:
    return shard(items)[rank()]


def on_main(work: Callable[[], T]) -> T:
    """Only the main process does the work, and every rank gets the result."""
    return cast(T, broadcast_object(work() if is_main() else None))


def broadcast_object(value: Any = None) -> Any:
    """The main process's value, on every rank."""
    holder = [value]
    if _group is not None:
        with _detecting_a_crash():
            dist.broadcast_object_list(holder, src=0, group=_group)
    return holder[0]


def all_gather(own: T) -> list[T]:
    """Each rank's value, in order, on every rank."""
    values = [own] * world_size()
    if _group is not None:
        with _detecting_a_crash():
            dist.all_gather_object(values, own, group=_group)
    return values


def barrier() -> None:
    if _group is not None:
        with _detecting_a_crash():
            dist.barrier(group=_group)


def broadcast(tensors: Iterable[Tensor]) -> None:
    """From the main process to every rank."""
    if _group is not None:
        _in_buckets(partial(dist.broadcast, src=0), tensors)


def all_reduce_gradients(parameters: Iterable[Tensor]) -> None:
    """Sum them over the ranks. One that had nothing to train on adds zeros.

    Not DDP, which would need every rank to make as many backward passes, over the same weights.
    """
    if _group is None:
        return
    gradients = []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    _in_buckets(dist.all_reduce, gradients)


@torch.no_grad()
def _in_buckets(collective: Callable[[Tensor], object], tensors: Iterable[Tensor]) -> None:
    """Apply it in place to many tensors at a time."""
    buckets: list[list[Tensor]] = []
    size = 0
    for tensor in tensors:
        size += tensor.numel()
        if not buckets or size > _BUCKET_ELEMENTS:
            buckets.append([])
            size = tensor.numel()
        buckets[-1].append(tensor)
    barrier()
    for bucket in buckets:
        flat = torch.cat([each.flatten() for each in bucket])
        with _detecting_a_crash():
            collective(flat)
        for tensor, part in zip(bucket, flat.split([*map(Tensor.numel, bucket)]), strict=True):
            tensor.copy_(part.view_as(tensor))


@contextmanager
def single_process() -> Iterator[None]:
    """Hide the other ranks from a trainer that only the main process runs, or it would wait."""
    hidden = {name: os.environ.pop(name) for name in _LAUNCHER_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def _detecting_a_crash() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankError(
            "Another rank of this run has stopped; its own output says why. "
            f"The same command resumes. ({error})"
        ) from error
