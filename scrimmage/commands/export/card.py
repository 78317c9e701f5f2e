"""The model card. Text from users and models is escaped."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import yaml

from scrimmage.analysis.scores import by_policy
from scrimmage.commands.export.records import Manifest, Trained
from scrimmage.report.markdown import escape, fenced, table
from scrimmage.report.terminal import interval
from scrimmage.store.records import Comparison, Summary, key_of, standing

_TINY = "tiny-random"
_FOUR_BITS = """four_bits = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type="nf4",
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype="{dtype}",
)
"""
_DECODING = {
    "constrained": "Decoding was constrained to the legal replies. Plain `generate` is not, and "
    "RL never trains a token that the grammar forces, so it may write no legal reply at all.",
    "free": "Decoding was free.",
}


def model_card(run: Trained, manifest: Manifest, plots: Mapping[str, str]) -> str:
    summary, thinking = run.summary, bool(run.config["model"]["thinking"])
    overrides = [each for each in run.launch.overrides if not key_of(each).startswith("hydra")]
    stages = [[e.name, e.algo, str(e.steps), ", ".join(e.levels)] for e in summary.stages]
    system = by_policy(run.episodes)["trained"][0].system_prompt
    is_shown = run.config["model"].get("empty_system_turn")
    without = "an empty system message." if is_shown else "no system message."
    blocks = [
        f"---\n{yaml.safe_dump(_metadata(run, manifest), sort_keys=False)}---",
        f"# {escape(Path(str(summary.model)).name)} trained on {escape(summary.env)}",
        f"{_description(run, manifest)}, trained with Scrimmage. {escape(summary.verdict)}",
        *(f"**Warning:** {escape(each)}" for each in summary.warnings),
        "## Results",
        *(_results(run) if summary.scores else ["They have not been evaluated."]),
        "## Use",
        fenced(_loading(run, manifest), "python"),
        manifest.check.sentence(),
        f"Prompts were made by the chat template, with `enable_thinking={thinking}`. "
        f"The first held-out episode had {'this system prompt:' if system else without}",
        *[fenced(system)] * bool(system),
        "## Training",
        table([["stage", "algorithm", "steps", "levels"], *stages]),
        fenced(shlex.join(["scrimmage", *overrides])),
        f"Seed {summary.seed}, gpu_tier {escape(str(summary.gpu_tier))}. `metrics.jsonl` has a row "
        "for each step, and `summary.json` has every result.",
        *(f"{escape(caption)}:\n\n![]({path})" for caption, path in plots.items()),
    ]
    return "\n\n".join(blocks) + "\n"


def _metadata(run: Trained, manifest: Manifest) -> dict[str, object]:
    base = str(run.summary.model)
    on_the_hub = base != _TINY and not (Path(base).is_absolute() or Path(base).exists())
    return {
        "library_name": "transformers" if manifest.dtype else "peft",
        "pipeline_tag": "text-generation",
        "tags": ["scrimmage"],
    } | ({"base_model": base} if on_the_hub else {})


def _description(run: Trained, manifest: Manifest) -> str:
    base = escape(str(run.summary.model)) + " in 4 bits (NF4)" * run.quantised
    if manifest.dtype is None:
        return f"A LoRA adapter for {base}"
    if run.full:
        return f"A full fine-tune of {base}, saved in {manifest.dtype}"
    return f"A LoRA adapter merged into {base}, saved in {manifest.dtype}"


def _results(run: Trained) -> list[str]:
    summary = run.summary
    pack = f", benchmark {summary.benchmark}" if summary.benchmark else ""
    blocks = [
        escape(
            f"Every policy ran the same {summary.split} tasks of level {summary.level}{pack}, "
            f"the models at temperature {run.config['eval']['temperature']:g}. These were measured "
            "at the end of the run, before the export. Intervals cover the sampling of held-out "
            "episodes, not the variance between training runs."
        ),
        _DECODING[summary.decoding],
        _scores(summary),
    ]
    kinds = {"Level": summary.by_level, "Benchmark": summary.benchmarks, "Probe": summary.probes}
    for kind, parts in kinds.items():
        for name, part in parts.items():
            blocks += [f"### {kind} {escape(name)}", _scores(part)]
    return blocks


def _scores(part: Summary | Comparison) -> str:
    rows = [["policy", "n", "score [95%]", "legal replies", "trained's lead [95%]", ""]]
    for name, score in part.scores.items():
        gap = part.paired.get(f"trained_vs_{name}")
        lead = [interval(gap, "+"), standing(gap)] if gap else ["", ""]
        rows.append([name, str(score.n), interval(score), f"{score.format_rate:.0%}", *lead])
    return table(rows)


def _loading(run: Trained, manifest: Manifest) -> str:
    four_bits = run.quantised and manifest.dtype is None
    remote = ", trust_remote_code=True" * run.config["model"]["trust_remote_code"]
    options = f'dtype="{manifest.dtype or run.summary.dtype}"{remote}'
    options += ", quantization_config=four_bits" * four_bits
    return (
        f"from transformers import {manifest.check.loader}, AutoTokenizer"
        f"{', BitsAndBytesConfig' * four_bits}\n\n"
        f'source = "."  # this folder, or its repository{"; needs peft" * (not manifest.dtype)}\n'
        f"{_FOUR_BITS.format(dtype=run.summary.dtype) * four_bits}"
        f"tokenizer = AutoTokenizer.from_pretrained(source{remote})\n"
        f"model = {manifest.check.loader}.from_pretrained(source, {options})"
    )
