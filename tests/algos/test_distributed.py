"""The collectives' bookkeeping, in a group of one. tests/integration has real pairs of ranks."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, local

import pytest
import torch
import torch.distributed as dist

from algos import distributed
from algos.sampling import Sampler
from algos.sampling.data_parallel import on_all_ranks


@pytest.fixture
def group_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    monkeypatch.setattr(distributed, "_group", dist.group.WORLD)
    yield
    dist.destroy_process_group()


def test_many_tensors_share_a_collective_and_each_gets_its_own_part(group_of_one, monkeypatch):
    sizes = []
    monkeypatch.setattr(distributed, "_BUCKET_ELEMENTS", 10)
    monkeypatch.setattr(dist, "broadcast", lambda flat, src: sizes.append(len(flat.mul_(2))))
    tensors = [torch.rand(shape) for shape in [(2, 3), (), (3,), (4, 5), (2,), (2, 2)]]
    tensors[0] = tensors[0].T
    expected = [2 * each for each in tensors]
    distributed.broadcast(iter(tensors))
    assert sizes == [10, 20, 6]
    assert all(map(torch.equal, tensors, expected))


def test_idle_ranks_between_busy_ones_add_no_reply(monkeypatch):
    """Of four ranks, the first and the third get a request each. Threads stand in for them."""
    meeting, own, sent = Barrier(4), local(), [None] * 4

    def all_gather(value):
        sent[own.rank] = value
        meeting.wait(10)
        return list(sent)

    class Echo(Sampler):
        def sample(self, requests):
            return list(requests)

    def sample(rank):
        own.rank = rank
        return on_all_ranks(Echo()).sample(["a", "b"])

    monkeypatch.setattr(distributed, "world_size", lambda: 4)
    monkeypatch.setattr(distributed, "rank", lambda: own.rank)
    monkeypatch.setattr(distributed, "on_main", lambda work: work())
    monkeypatch.setattr(distributed, "all_gather", all_gather)
    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(sample, range(4))) == [["a", "b"]] * 4
