"""Servers that are refused, and servers that the sampler starts."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from algos.sampling import Request
from algos.sampling.vllm import VllmSampler
from rlenvs import UsageError
from tests.support.runs import wait_for
from tests.support.vllm import SMALL, serving, write_checkpoint, write_program


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def script(folder, text):
    (program := folder / "vllm").write_text(f"#!/bin/sh\n{text}\n")
    program.chmod(0o755)
    return str(program)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--logprobs-mode raw_logprobs", "raw log-probabilities.*processed_logprobs"),
        ("--structured-outputs-config.backend outlines", "backend guidance"),
        ("--lora-target-modules down_proj", "does not apply all of it"),
    ],
)
def test_a_server_that_would_sample_another_policy_is_refused(
    new_model, checkpoint, arguments, message
):
    with (
        serving(checkpoint, *arguments.split()) as server,
        pytest.raises(UsageError, match=message),
    ):
        VllmSampler(new_model(), url=server.url)


def test_a_server_with_other_weights_of_the_same_shape_is_refused(new_model, connect, tmp_path):
    with pytest.raises(UsageError, match="has another model"):
        connect(new_model(name=write_checkpoint(tmp_path, seed=1)))


def test_a_server_that_cannot_take_the_adapter_is_refused(new_model, connect):
    with pytest.raises(UsageError, match=r"(?s)rank 32.*--max-lora-rank"):
        connect(new_model(lora_rank=32))


def test_a_wrong_key_is_named(new_model, connect, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "another")
    with pytest.raises(UsageError, match=r"401.*VLLM_API_KEY"):
        connect(new_model())


def test_a_server_that_never_answers_is_given_up_on(new_model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(UsageError, match="does not answer"):
            VllmSampler(new_model(), url=url, timeout=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs sampler.url"),
        ({"url": "127.0.0.1:1"}, "should begin with http://"),
        ({"url": "http://me:secret@127.0.0.1:1"}, "no password"),
        ({"url": "missing/bin/vllm"}, "neither a URL nor a program"),
        ({"url": "http://127.0.0.1:1", "gpus": [1]}, "server that the run starts"),
    ],
)
def test_a_mistaken_setting_is_named(new_model, monkeypatch, settings, message):
    monkeypatch.setattr("algos.sampling.vllm.Client", None)  # nothing is sent
    with pytest.raises(UsageError, match=message):
        VllmSampler(new_model(), **settings)


def test_weights_that_a_server_cannot_hold_are_refused(new_model, url):
    with pytest.raises(UsageError, match="only as a LoRA adapter"):
        VllmSampler(new_model(full_finetune=True), url=url)
    model = new_model()
    model.hardware = replace(model.hardware, quantisation="nf4")
    with pytest.raises(UsageError, match="quantisation=none"):
        VllmSampler(model, url=url)
    model.hardware = replace(model.hardware, quantisation="auto")  # which leaves a small one whole
    VllmSampler(model, url=url).close()


@pytest.mark.slow
def test_a_program_is_started_on_its_gpu_apart_from_the_ranks_and_is_stopped(
    new_model, tmp_path, monkeypatch
):
    model = new_model(lora_rank=24)
    launcher = {"RANK": "0", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    for name, value in (launcher | {"CUDA_VISIBLE_DEVICES": "4,6"}).items():
        monkeypatch.setenv(name, value)
    settings = {"url": write_program(tmp_path), "arguments": [*SMALL]}
    with pytest.raises(UsageError, match="has only 2"):
        VllmSampler(model, **settings, gpus=[2])
    with closing(VllmSampler(model, **settings, gpus=[1])) as sampler:
        sampler.sync_weights()
        assert len(sampler.sample([Request((1, 2, 3), 0, 4)])[0].choices) == 4
    pid = int((tmp_path / "pids").read_text())
    lines = (tmp_path / f"env_{pid}").read_text().splitlines()
    assert "CUDA_VISIBLE_DEVICES=6" in lines
    assert not launcher.keys() & {line.partition("=")[0] for line in lines}
    assert is_gone(pid)


def test_a_program_that_fails_shows_why_and_keeps_its_log(new_model, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = script(tmp_path, "echo loading; echo 'ValueError: no room for the cache'; exit 1")
    with pytest.raises(UsageError, match=r"(?s)stopped as it started.*no room for the cache"):
        VllmSampler(new_model(), url=program)
    assert "loading" in next(tmp_path.glob("vllm-*.log")).read_text()


def test_a_program_that_never_gets_ready_is_stopped_with_its_workers(
    new_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = script(tmp_path, f"(trap '' TERM; exec sleep 600) & echo $! > {tmp_path}/pid; wait")
    with pytest.raises(UsageError, match=r"Raise sampler\.timeout"):
        VllmSampler(new_model(), url=program, timeout=0.5)
    wait_for(lambda: is_gone(int((tmp_path / "pid").read_text())))


@pytest.mark.slow
def test_a_program_does_not_outlive_a_run_that_is_killed(tmp_path):
    program = script(
        tmp_path, f"echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; sleep 600"
    )
    run = (
        "import time; from algos.sampling.vllm.process import ServerProcess; "
        f"server = ServerProcess([{program!r}]); time.sleep(600)"
    )
    environment, root = os.environ | {"TMPDIR": str(tmp_path)}, Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", run], cwd=root, env=environment) as process:
        wait_for((tmp_path / "pid").exists)
        pid = int((tmp_path / "pid").read_text())
        assert not is_gone(pid)
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: is_gone(pid))
