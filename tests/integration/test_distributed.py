"""Two real processes over gloo, started by `accelerate launch`."""

import signal
import socket
import subprocess
import sys

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.support import sharded
from tests.support.models import relative_error
from tests.support.runs import (
    LAUNCH,
    LEAST,
    PATIENCE,
    WEIGHTS,
    assert_same_result,
    read_lines,
    summary_of,
    wait_for,
)

pytestmark = pytest.mark.slow

# Three groups of three leave the second process less, and one turn a mini-batch leaves it nothing.
STAGES = "curriculum.stages=[{algo:sft},{algo:grpo},{algo:ppo},{algo:dapo}]"
UNEVEN = (*LEAST, "rollout=episode", "rollout.groups=3", "rollout.group_size=3")
IDLE = (*LEAST, "rollout=episode", "algo=ppo", "rollout.group_size=1", "wrappers.limit.turns=1")
TRL = (*LEAST, "engine=trl", "decoding=free", "max_reply_tokens=4", "rollout=episode")
TRL += ("wrappers.history.turns=null", "algo.loss.entropy_over=all")
TRL += ("warmup=sft", "warmup.steps=1")
TRL += ("algo.loss.entropy_weight=0.5",)  # a gradient, though every reply is rejected
COUNTING = """
import os
from algos.sampling.batched import BatchedSampler

class Counting(BatchedSampler):
    def sample(self, requests):
        with open(os.environ["RANK"], "a") as log:
            print(len(requests), file=log)
        return super().sample(requests)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def start(*arguments, script=LAUNCH, flags=(), port=None, **options):
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", *flags]
    launcher += ["--num_processes=2", f"--main_process_port={port or free_port()}"]
    return subprocess.Popen([*launcher, script, *arguments], text=True, **options)


def weights_of(folder):
    return torch.cat([each.flatten() for _, each in sorted(load_file(folder / WEIGHTS).items())])


@pytest.mark.parametrize(
    "run", [(*UNEVEN, "model.lora_dropout=0", "curriculum=staged", STAGES, "train.steps=8"), IDLE]
)
def test_two_processes_make_the_update_of_one_and_only_one_writes(launch, tmp_path, run):
    pair = start(*run, f"hydra.run.dir={tmp_path / 'pair'}", stdout=subprocess.PIPE)
    launch(*run, folder="one")
    assert pair.communicate(timeout=PATIENCE)[0].count("Report: ") == 1
    assert pair.returncode == 0
    one, two = (read_lines(tmp_path / each / "metrics.jsonl") for each in ("one", "pair"))
    for alone, shared in zip(one, two, strict=True):
        kept = {name for name in alone if not name.startswith(("seconds/", "tokens/"))}
        expected = {name: alone[name] for name in kept}
        assert {name: shared[name] for name in kept} == pytest.approx(expected, rel=1e-3, abs=1e-5)
    assert any(row["grad_norm"] > 0 for row in one)
    if run is not IDLE:  # each rank computes the prompt that they share, in SFT too
        assert two[0]["tokens/computed"] > one[0]["tokens/computed"]
        assert two[3]["tokens/sampler"] > one[3]["tokens/sampler"]
    assert relative_error(weights_of(tmp_path / "pair"), weights_of(tmp_path / "one")) < 1e-4
    names = [sorted(path.name for path in (tmp_path / each).iterdir()) for each in ("one", "pair")]
    assert names[0] == names[1]


@pytest.mark.parametrize(("run", "stop"), [(UNEVEN, "signal"), (TRL, "kill rank 1")])
def test_two_processes_resume(tmp_path, run, stop):
    run, log = (*run, "train.steps=12", "train.save_every=2"), tmp_path / "run" / "metrics.jsonl"
    pair = start(*run, f"hydra.run.dir={log.parent}")
    wait_for(lambda: pair.poll() or (log.exists() and log.read_text().count("\n") >= 3))
    ranks = {each.environ().get("RANK"): each for each in psutil.Process(pair.pid).children()}
    if stop == "signal":
        pair.send_signal(signal.SIGTERM)
    else:
        ranks["1"].kill()
    assert pair.wait(PATIENCE) != 0
    assert not any(each.is_running() for each in ranks.values())
    assert summary_of(log.parent)["status"] in ("interrupted", "failed")
    again = start(*run, f"hydra.run.dir={log.parent}", stdout=subprocess.PIPE)
    assert "Resuming after step" in again.communicate(timeout=PATIENCE)[0]
    assert start(*run, f"hydra.run.dir={tmp_path / 'whole'}").wait(PATIENCE) == 0
    assert_same_result(tmp_path / "whole", log.parent)


def test_two_nodes_make_the_update_of_one_process_with_no_folder_in_common(launch, tmp_path):
    port, run = free_port(), (*UNEVEN, "algo=ppo")
    flags = ("--num_machines=2", "--main_process_ip=127.0.0.1")
    nodes = [
        start(*run, f"hydra.run.dir={tmp_path / name}", flags=(*flags, rank), port=port)
        for name, rank in [("first", "--machine_rank=0"), ("second", "--machine_rank=1")]
    ]
    launch(*run, folder="one")
    assert [each.wait(PATIENCE) for each in nodes] == [0, 0]
    assert relative_error(weights_of(tmp_path / "first"), weights_of(tmp_path / "one")) < 1e-4
    assert not (tmp_path / "second").exists()


def test_ranks_whose_settings_differ_are_refused(tmp_path):
    own = ("seed='${oc.decode:${oc.env:RANK}}'", f"hydra.run.dir={tmp_path / 'run'}")
    pair = start(*LEAST, *own, stderr=subprocess.PIPE)
    assert "seed is 0 on rank 0, and 1 on rank 1" in pair.communicate(timeout=PATIENCE)[1]
    assert not (tmp_path / "run").exists()


def test_a_run_goes_on_with_another_number_of_ranks(launch, tmp_path):
    run = (*UNEVEN, "algo=ppo", "algo.schedule=constant", "algo.lr_warmup_ratio=0")
    launch(*run, "train.steps=2")
    pair = start(*run, "train.steps=4", f"hydra.run.dir={tmp_path / 'run'}", stdout=subprocess.PIPE)
    launch(*run, "train.steps=6", folder="one")
    assert "Resuming after step 2" in pair.communicate(timeout=PATIENCE)[0]
    assert "Resuming after step 4" in launch(*run, "train.steps=6").out
    assert relative_error(weights_of(tmp_path / "run"), weights_of(tmp_path / "one")) < 1e-4


def test_both_ranks_sample_an_evaluation_whose_episodes_are_those_of_one(launch, tmp_path):
    (tmp_path / "counting.py").write_text(COUNTING)
    run = (*LEAST, "mode=eval", "eval.episodes=4", "eval.temperature=1.0")
    own = ("sampler._target_=counting.Counting", f"hydra.run.dir={tmp_path / 'pair'}")
    pair = start(*run, *own, cwd=tmp_path)
    launch(*run, folder="one")
    assert pair.wait(PATIENCE) == 0
    assert [(tmp_path / rank).read_text().split()[0] for rank in "01"] == ["2", "2"]
    episodes = [read_lines(tmp_path / each / "episodes.jsonl") for each in ("one", "pair")]
    assert episodes[0] == episodes[1]


def test_sharding_halves_a_ranks_weights_and_keeps_the_gradient(tmp_path):
    assert start(str(tmp_path), script=sharded.__name__, flags=["--module"]).wait(PATIENCE) == 0
    whole = sharded.measure(fsdp=False)
    assert whole["gradient"].norm() > 0
    for rank in (0, 1):
        found = torch.load(tmp_path / f"{rank}.pt")
        assert found["frozen"] / whole["frozen"] == pytest.approx(0.5, abs=0.01)
        assert relative_error(found["gradient"], whole["gradient"]) < 1e-5


def test_a_sweep_is_refused_under_accelerate(launch, monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    refused = launch("-m", *LEAST, "seed=0,1", f"hydra.sweep.dir={tmp_path / 'sweep'}")
    assert "tasks_per_node" in refused.err
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (["model.full_finetune=true"], "is for LoRA"),
        ([], "Set sampler=vllm"),
        (["sampler=vllm", "sampler.url=/no/vllm", "gpu_tier.quantisation=nf4"], "NF4"),
    ],
)
def test_what_cannot_be_sharded_is_refused(launch, monkeypatch, settings, advice):
    monkeypatch.setattr("scrimmage.training.loading.shard_count", lambda _: 2)
    assert advice in launch(*LEAST, "gpu_tier.fsdp=true", *settings).err
