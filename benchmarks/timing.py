"""One engine's steps on one workload, in this process."""

import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest.mock import patch

import psutil
import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from trl.trainer.utils import disable_dropout_in_model

from algos.models.language_model import LanguageModel
from algos.models.loading import load_model
from algos.models.prefix_tree import PrefixTree
from algos.rollouts.collector import RolloutCollector
from algos.rollouts.model_agent import ModelAgent
from algos.sampling import Completion
from benchmarks.rivals import continuous_batching
from benchmarks.workloads import REAL, SYNTHETIC
from scrimmage.config.builder import build_job
from scrimmage.config.job import Job
from scrimmage.store.records import Launch
from scrimmage.store.run_folder import RunFolder
from scrimmage.training.stages import ModelStages

_GB = 2**30
_COUNTS = ("tokens/sampler", "tokens/computed")  # which only the native engine has


@dataclass(frozen=True)
class Trial:
    workload: str
    model: str
    steps: int
    batch: float = 1.0  # times the groups
    length: int = 1  # times the turns
    adapter: str | None = None
    constrained: bool = False
    trl_rows: int | None = None  # in a micro-batch; None is the native engine
    dtype: str = "float32"
    settings: tuple[str, ...] = ()  # further overrides
    continuous_batching: bool = False  # TRL's, in place of `generate`


def measure(trial: Trial) -> dict[str, Any]:
    """Medians over the steps. None is left out as a warm-up, for either engine."""
    job, rows, sampling = _job(trial), [], [0.0]
    played: list[Completion] = []
    assert job.model
    with (
        TemporaryDirectory() as folder,
        _watching(played, sampling),
        continuous_batching() if trial.continuous_batching else nullcontext(),
        closing(ModelStages(job, job.model, RunFolder(Path(folder)))) as stages,
    ):
        model, reference = stages.model, trial.workload == "cricket"
        if trial.workload in SYNTHETIC:  # replies of a set length: only an unused token ends one
            model.chat.stop_tokens = frozenset([model.network.config.vocab_size - 1])

        def note(metrics: dict[str, float]) -> None:
            rollout, update = metrics["seconds/rollout"], metrics["seconds/update"]
            phases = {"sampling": sampling[0], "reward": rollout - sampling[0], "update": update}
            held = _held_gb()
            work = _work(model, played, reference=reference)
            rows.append({"seconds": rollout + update, **phases, **work, "held_gb": held})
            rows[-1] |= {name: metrics[name] for name in _COUNTS if name in metrics}
            played.clear()
            sampling[0] = 0.0

        (trainer,) = stages.trainers.values()
        trainer.start(0, None)
        for metrics in trainer.train(0):
            note(metrics)
    tenth = max(1, trial.steps // 10)
    return {name: median(row[name] for row in rows) for name in rows[0]} | {
        "slowest": max(row["seconds"] for row in rows),
        "quickest": min(row["seconds"] for row in rows),
        "held_gb": [
            max(r["held_gb"] for r in rows[i:][:tenth]) for i in range(0, len(rows), tenth)
        ],
        "peak_gb": _peak_gb(),
    }


def _job(trial: Trial) -> Job:
    settings = [*REAL.get(trial.workload, ["rollout=episode"])]
    settings += ["algo.loss.kl_weight=0"] * (trial.workload != "cricket")
    settings += ["gpu_tier=cpu", f"train.steps={trial.steps}", "eval.every=null"]
    settings += [f"gpu_tier.dtype={trial.dtype}"]
    settings += ["decoding=free"] * (not trial.constrained) + ["train.save_every=1000000"]
    if torch.cuda.is_available():
        settings += ["gpu_tier.device=cuda", "gpu_tier.micro_batch_tokens=8192"]
    if trial.trl_rows:  # with no budget, which would have it compute activations twice
        settings += ["gpu_tier.micro_batch_tokens=1000000", "+engine.pad_to_multiple_of=null"]
        settings += ["engine=trl", f"+engine.per_device_train_batch_size={trial.trl_rows}"]
    with initialize_config_module("conf", version_base="1.3"):
        config = compose("config", [*settings, *trial.settings])
        OmegaConf.set_struct(config, False)
        config.model.name, config.model.adapter = trial.model, trial.adapter
        if trial.workload in SYNTHETIC:
            config.rollout.groups, config.rollout.group_size, shape = SYNTHETIC[trial.workload]
            config.env = {"_target_": "benchmarks.workloads.Filler", "model": trial.model, **shape}
            config.env.turns = shape.get("turns", 1) * trial.length
            config.reward.weights, config.wrappers.history.turns = {"score": 1.0}, None
        config.rollout.groups = round(config.rollout.groups * trial.batch)
        choices = {"env": trial.workload, "algo": "grpo", "reward": "default"}
        return build_job(config, Launch(overrides=[], choices=choices))


@contextmanager
def _watching(played: list[Completion], sampling: list[float]) -> Iterator[None]:
    collect = RolloutCollector.collect

    def noting_collect(*arguments: Any) -> Any:
        groups, metrics = collect(*arguments)
        turns = [turn for group in groups for each in group.episodes for turn in each.turns]
        played.extend(turn.completion for turn in turns if turn.completion)
        return groups, metrics

    def timed(reply: Callable[..., Any]) -> Callable[..., Any]:
        def timed_reply(*arguments: Any) -> Any:
            before, began, replies = sampling[0], perf_counter(), reply(*arguments)
            sampling[0] = before + perf_counter() - began  # not +=, as one may call the other
            return replies

        return timed_reply

    with (
        patch.object(RolloutCollector, "collect", noting_collect),
        patch.object(ModelAgent, "reply", timed(ModelAgent.reply)),
        patch.object(ModelAgent, "reply_when_ready", timed(ModelAgent.reply_when_ready)),
    ):
        yield


def _work(model: LanguageModel, played: list[Completion], *, reference: bool) -> dict[str, float]:
    """The least to do: each distinct token forward to sample, and forward and back to learn."""
    tree, chosen_at = PrefixTree(), set()
    for each in played:
        path = tree.add(each.prompt + each.tokens[: each.choices[-1].index if each.choices else 0])
        chosen_at |= {path[len(each.prompt) + choice.index - 1] for choice in each.choices}
    config, head = model.network.config, model.network.get_output_embeddings().weight.numel()
    in_layers = sum(each.numel() for each in model.network.get_decoder().layers.parameters())
    attention = 2 * config.hidden_size * config.num_hidden_layers * (sum(tree.depths) + len(tree))
    forward = 2 * (in_layers * len(tree) + attention + head * len(chosen_at))
    return {
        "tokens": sum(len(each.prompt) + len(each.tokens) for each in played),
        "unique_tokens": len(tree),
        "longest": max(tree.depths) + 1,
        "gflop": forward * (3 + reference) / 1e9,
    }


def _held_gb() -> float:
    if torch.cuda.is_available():
        return torch.cuda.memory_allocated() / _GB
    return float(psutil.Process().memory_info().rss / _GB)


def _peak_gb() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / _GB
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / _GB


def matmul_gflops() -> float:
    device, size = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 2048)
    matrix = torch.randn(size, size, device=device)
    return 2 * size**3 / _quickest(lambda: float((matrix @ matrix)[0, 0]), tries=12) / 1e9


def best_trl_rows(trial: Trial, row_tokens: int) -> int:
    """Doubles TRL's micro-batch while that makes a row's forward and backward pass cheaper."""
    job = _job(replace(trial, trl_rows=1))
    assert job.model
    network, rollout = load_model(job.model, job.hardware, 0).network, job.stages[0].setup.rollout
    disable_dropout_in_model(network.train())

    def seconds_a_row(rows: int) -> float:
        def one_pass() -> None:
            ids = torch.ones(rows, row_tokens, dtype=torch.long, device=network.device)
            loss = network(input_ids=ids, logits_to_keep=1, use_cache=False).logits.sum()
            loss.backward()
            loss.item()

        return _quickest(one_pass, tries=2) / rows

    rows, cost = 1, seconds_a_row(1)
    most_tokens = 16384 if torch.cuda.is_available() else 4096  # to leave memory to spare
    while rollout.groups * rollout.group_size % (2 * rows) == 0:
        if 2 * rows * row_tokens > most_tokens or (doubled := seconds_a_row(2 * rows)) >= cost:
            break
        rows, cost = 2 * rows, doubled
    return rows


def _quickest(work: Callable[[], object], tries: int) -> float:
    def once() -> float:
        began = perf_counter()
        work()
        return perf_counter() - began

    return min(once() for _ in range(tries))
