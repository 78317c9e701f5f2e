"""A config as a flat set of settings, for telling whether two runs are the same."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from algos.aliases import ALIASES

# Stored in config.yaml beside the settings, and as much a part of what makes two runs the same.
DIGESTS, EXTENDED_FROM = "digest_of", "extended_from"

_FREE_TO_CHANGE = (  # none changes the result
    *("audit", "baseline", "logger", "train.save_every"),
    *("gpu_tier.activation_checkpointing", "gpu_tier.checkpointing"),
    *("gpu_tier.cache_tokens", "gpu_tier.micro_batch_tokens", "gpu_tier.memory_gb"),
    *("gpu_tier.fsdp", "gpu_tier.memory_fraction", "engine.vllm_max_model_length"),
    *("api.key_variable", "api.retries", "api.timeout", "api.workers"),
    *("env.llm.key_variable", "env.llm.retries", "env.llm.timeout", "env.llm.workers"),
    *("sampler.arguments", "sampler.concurrency", "sampler.folder", "sampler.gpus"),
    *("sampler.timeout", "sampler.url"),
    *("env.connection.", "env.workers", "serve."),
    *("env.agent_timeout", "reward.retries", "reward.workers"),
    *(f"reward.functions.judge.{name}" for name in ("key_variable", "retries", "timeout")),
    "train.wide_seeds",  # like `seed`, it only picks the sample, so runs pool; resuming checks it
)
_COPY = re.compile(r"\A(stages\.\d+|env\.configs\.[\w-]+)\.")  # a stage's, or a mixture part's
_WITH_ALIASES = ("algo", "algo.loss", "gpu_tier", "warmup")


def result_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings on which a result depends, by their dotted names."""
    return {
        key: each
        for key, each in flatten(config)
        if not _COPY.sub("", key).startswith(_FREE_TO_CHANGE)
    }


def flatten(node: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, list) and any(isinstance(each, Mapping) for each in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def preferred_name(key: str) -> str:
    """The same for both names of a setting that has an alias."""
    parent, _, name = key.rpartition(".")
    return f"{parent}.{ALIASES.get(name, name)}" if parent in _WITH_ALIASES else key


def sync_aliases(config: dict[str, Any], typed: Collection[str] = ()) -> None:
    """Give both names of each such setting one value, in the config and in its stages.

    In the built-in files the released name only points to the alias. So if the two differ, the user
    has set the released one, and that counts unless they typed the alias.
    """
    for root in (config, *config.get("stages", ())):
        for path in _WITH_ALIASES:
            node: Any = root
            for name in path.split("."):
                node = node.get(name) if isinstance(node, dict) else None
            for released, alias in ALIASES.items() if isinstance(node, dict) else ():
                if any(f"{path}.{e}" in typed and e not in node for e in (released, alias)):
                    node.pop(released if released in node else alias, None)  # typed as ~key
                elif alias in node and (released not in node or f"{path}.{alias}" in typed):
                    node[released] = node[alias]
                elif released in node:
                    node[alias] = node[released]
