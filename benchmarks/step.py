"""Time whole optimiser steps of both engines, each in its own process.

python benchmarks/step.py --workload standard --json
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

sys.path.insert(0, str(Path(__file__).parents[1]))  # `benchmarks` is not installed
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from algos.models.loading import download
from benchmarks.timing import Trial, best_trl_rows, matmul_gflops, measure
from benchmarks.workloads import MODEL, REAL, SYNTHETIC, write_random_model

T = TypeVar("T")

_RIVALS: dict[str, dict[str, Any]] = {
    "trl": {},
    "trl_batching": {"continuous_batching": True},
    "trl_vllm": {"settings": ("+engine.use_vllm=true",)},  # colocated
}


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workload", choices=[*SYNTHETIC, *REAL], default="standard")
    add("--json", action="store_true", help="end with the results as one line of JSON")
    add("--steps", type=int, default=3, help="of the native engine")
    add("--trl-steps", type=int, default=3, help="0 leaves TRL out")
    add("--trl-rows", type=int, help="in TRL's micro-batch; by default the fastest is searched for")
    add("--batch", type=float, default=1.0, help="times the number of groups")
    add("--length", type=int, default=1, help="times the turns of a synthetic workload")
    add("--constrained", action="store_true", help="decode as the main job does; TRL cannot")
    add("--model", default=MODEL, help="a hub id, a folder, or `random` for random weights")
    add("--adapter", help="to start from, such as one that has learned the form of a reply")
    add("--rivals", nargs="+", choices=_RIVALS, default=["trl"], help="TRL's ways to generate")
    add("--vllm", help="also time sampler=vllm, with this URL or program")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for the native engine")
    asked = parser.parse_args()
    if asked.constrained and asked.workload in SYNTHETIC:
        parser.error(f"{asked.workload} has no grammar")
    if asked.length != 1 and asked.workload in REAL:
        parser.error(f"{asked.workload} has its own length")
    return asked


def apart(work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def reachable(model: str) -> bool:
    try:
        if not Path(model).is_dir():
            download(model)
    except OSError:
        return False
    return True


def show(name: str, found: dict[str, Any]) -> None:
    print(
        f"{name:20} {found['seconds']:7.2f} s a step (sampling {found['sampling']:.2f}, reward "
        f"{found['reward']:.2f}, update {found['update']:.2f}), peak {found['peak_gb']:.2f} GB, "
        f"{found['unique_tokens']:.0f} distinct tokens of {found['tokens']:.0f}",
        flush=True,
    )


def compare(asked: argparse.Namespace, model: str) -> dict[str, Any]:
    trial = Trial(asked.workload, model, asked.steps, asked.batch, asked.length, asked.adapter)
    own = replace(trial, constrained=asked.constrained, settings=tuple(asked.set))
    rate, native = apart(matmul_gflops), apart(measure, own)
    floor = native["gflop"] / rate
    show("native", native)
    print(f"{'floor':20} {floor:7.2f} s at {rate:.0f} GFLOP/s: {native['seconds'] / floor:.2f}x")
    results = {"native": native, "matmul_gflops": rate, "floor_seconds": floor}
    results |= {"native_seconds": native["seconds"], "native_peak_gb": native["peak_gb"]}
    if asked.workload == "cricket" and not asked.constrained:
        results["constrained"] = apart(measure, replace(own, constrained=True))
        show("native, constrained", results["constrained"])
    if asked.vllm:
        served = ("sampler=vllm", f"sampler.url={asked.vllm}", *asked.set)
        results["native_vllm"] = apart(measure, replace(own, settings=served))
        show("native, with vLLM", results["native_vllm"])
    if asked.trl_steps and not asked.constrained:
        rows = asked.trl_rows or apart(best_trl_rows, trial, round(native["longest"]))
        results["trl_rows"] = rows
        for name in asked.rivals:
            rival = replace(trial, steps=asked.trl_steps, trl_rows=rows, **_RIVALS[name])
            results[name] = trl = apart(measure, rival)
            results[f"{name}_seconds"] = trl["seconds"]
            show(f"{name.replace('trl', 'TRL')}, micro-batch {rows}", trl)
            print(
                f"The native engine is {trl['seconds'] / native['seconds']:.1f} times as fast, on "
                f"episodes of {native['tokens'] / trl['tokens']:.2f} times as many tokens."
            )
    return results


def main() -> None:
    asked = options()
    with TemporaryDirectory() as folder:
        if random := asked.model == "random" or (asked.model == MODEL and not reachable(MODEL)):
            print(f"Using random weights in the shape of {MODEL}.")
            apart(write_random_model, Path(folder))
        results = compare(asked, folder if random else asked.model)
    if asked.json:
        print(json.dumps({"workload": asked.workload, "random_weights": random} | results))


if __name__ == "__main__":
    main()
