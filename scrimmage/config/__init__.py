"""Config becomes objects here, and errors in it become messages."""

from typing import Any

from omegaconf import DictConfig, OmegaConf


def _lora_or_full(lora: Any, full: Any, *, _root_: DictConfig) -> Any:
    """`${lora_or_full:3e-4,1e-6}` in a config file follows `model.full_finetune`."""
    return full if OmegaConf.select(_root_, "model.full_finetune") else lora


def _lookup(key: str, table: dict[str, Any], default: Any) -> Any:
    """`${lookup:${hydra:runtime.choices.algo},{sft:500},100}` lets a sweep treat SFT apart."""
    return table.get(key, default)


OmegaConf.register_new_resolver("lora_or_full", _lora_or_full, replace=True)
OmegaConf.register_new_resolver("lookup", _lookup, replace=True)
