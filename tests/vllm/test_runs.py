"""Runs that are stopped, lose their server or have several ranks train as a plain run does."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from algos.learner.update import Learner
from algos.rollouts.collector import RolloutCollector
from scrimmage.training.stages import ModelStages
from tests.integration.test_distributed import start
from tests.support.runs import PATIENCE, WEIGHTS, read_lines, summary_of
from tests.support.vllm import serving


def assert_same_training(first, second):
    """Not to the bit: a server's rounding depends on which requests it happens to batch."""
    torch.testing.assert_close(
        *(load_file(x / WEIGHTS) for x in (first, second)), atol=1e-4, rtol=0
    )
    rows = [read_lines(each / "metrics.jsonl") for each in (first, second)]
    assert min(row["grad_norm"] for row in rows[0]) > 0
    for key in ("step", "reward", "sampler_lag", "sampler_gap"):
        found, expected = ([row.get(key, 0) for row in each] for each in rows)
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("stopping", ["rollouts", "update", "validation"])
def test_an_overlapped_run_resumes_to_the_same_result(run, tmp_path, monkeypatch, stopping):
    run = partial(
        run, "sampler.overlap=true", "algo=ppo", "eval.every=2", "eval.validation_episodes=2"
    )
    owner, method, call = {
        "rollouts": (RolloutCollector, "collect", 3),
        "update": (Learner, "_compute_gradients", 6),
        "validation": (ModelStages, "_validate", 2),
    }[stopping]
    original, calls = getattr(owner, method), []

    def stop(*arguments):
        calls.append(original(*arguments))
        if len(calls) == call:
            raise KeyboardInterrupt
        return calls[-1]

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, stop)
        assert run().code == 130
    assert "Resuming after step 1" in run().out
    assert "off-policy" not in "".join(run(folder="whole")[1:])
    assert_same_training(tmp_path / "run", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [False, True])
def test_a_server_that_dies_stops_the_run_which_resumes_on_another(
    run, checkpoint, tmp_path, monkeypatch, overlap
):
    run, collect = partial(run, f"sampler.overlap={overlap}"), RolloutCollector.collect
    with serving(checkpoint) as server, monkeypatch.context() as patch:

        def collect_or_kill(collector, agent, step):
            if step == 3:
                server.kill()
            return collect(collector, agent, step)

        patch.setattr(RolloutCollector, "collect", collect_or_kill)
        stopped = run(f"sampler.url={server.url}")
    assert stopped.code
    assert f"{server.url} does not answer" in " ".join(stopped.err.split())
    summary = summary_of(tmp_path / "run")
    assert (summary["status"], summary["steps"]) == ("failed", 2 - overlap)
    assert run().code == run(folder="whole").code == 0
    assert_same_training(tmp_path / "run", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("own", [("algo=ppo",), ("gpu_tier.fsdp=true", "algo=ppo", "warmup=sft")])
def test_two_ranks_share_the_server_and_train_as_one_does(run, tmp_path, own):
    settings = ("sampler.overlap=true", "train.steps=3", "model.lora_dropout=0", *own)
    settings += ("warmup.steps=2",) * ("warmup=sft" in own)
    with start(*run.args, *settings, f"hydra.run.dir={tmp_path / 'two'}") as ranks:
        assert ranks.wait(PATIENCE) == 0
    assert run(*settings).code == 0
    assert_same_training(tmp_path / "two", tmp_path / "run")
