"""Loading a model with its LoRA adapter."""

import warnings
from pathlib import Path
from typing import Any, Literal

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer

from algos import _tiny
from algos._language_model import LanguageModel
from algos.hardware import Hardware
from rlenvs import UsageError
from rlenvs._errors import CHECKED

__all__ = ["Model"]


@dataclass(frozen=True, config=CHECKED)
class Model:
    name: str  # a hub id or a folder
    adapter: str | None  # likewise; it brings its own LoRA settings
    lora_rank: PositiveInt
    lora_alpha: PositiveInt
    thinking: bool
    attention: Literal["sdpa", "eager"]
    trust_remote_code: bool

    def _load(self, hardware: Hardware, seed: int) -> LanguageModel:
        if self.adapter:
            self._check_adapter(self.adapter)
        tokenizer, base = self._base()
        torch.manual_seed(seed)
        if self.adapter:
            network = self._with_adapter(base, self.adapter)
        else:
            lora = LoraConfig(
                task_type="CAUSAL_LM",
                r=self.lora_rank,
                lora_alpha=self.lora_alpha,
                target_modules="all-linear",
            )
            network = get_peft_model(base, lora)
            lora.base_model_name_or_path = self.name
        on_gpu = hardware.device == "auto" and torch.cuda.is_available()
        network.to("cuda" if on_gpu else "cpu")
        return LanguageModel(network, tokenizer, hardware, thinking=self.thinking)

    def _base(self) -> tuple[Any, Any]:
        if self.name == _tiny.NAME:
            tokenizer = _tiny.tokenizer()
            network = _tiny.network(tokenizer)
            network.set_attn_implementation(self.attention)
            return tokenizer, network
        remote = self.trust_remote_code
        try:
            network = AutoModelForCausalLM.from_pretrained(
                self.name,
                dtype=torch.float32,
                attn_implementation=self.attention,
                trust_remote_code=remote,
            )
            return AutoTokenizer.from_pretrained(self.name, trust_remote_code=remote), network
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot load the model '{self.name}': {_gist(error)}\n"
                "model.name takes a Hugging Face id, such as HuggingFaceTB/SmolLM2-135M-Instruct, "
                "or a model's folder. Check the spelling and your connection."
            ) from error

    def _with_adapter(self, base: Any, adapter: str) -> Any:
        try:
            with warnings.catch_warnings():
                # PEFT would go on with those layers untrained.
                warnings.filterwarnings("error", "Found missing adapter keys")
                return PeftModel.from_pretrained(base, adapter, is_trainable=True)
        except (OSError, RuntimeError, SafetensorError, UserWarning, ValueError) as error:
            raise UsageError(
                f"The adapter '{adapter}' does not load onto '{self.name}': {_gist(error)}\n"
                "Check that its files are whole, and that it was trained from this model."
            ) from error

    def _check_adapter(self, adapter: str) -> None:
        remedy = "model.adapter takes a hub id, or a folder such as outputs/RUN/adapter."
        if Path(adapter).is_dir() and not Path(adapter, "adapter_config.json").exists():
            raise UsageError(f"'{adapter}' has no adapter_config.json. {remedy}")
        try:
            origin = PeftConfig.from_pretrained(adapter).base_model_name_or_path
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot find the adapter '{adapter}'. {remedy}") from error
        # Shapes can fit the wrong base, and the result would look like a badly trained model.
        # A folder may have been moved or renamed, so only two hub ids are held against each other.
        if origin and origin != self.name and not any(map(_is_path, (origin, self.name))):
            raise UsageError(
                f"The adapter '{adapter}' was trained from '{origin}', not '{self.name}'. "
                f"Set model.name={origin}."
            )


def _is_path(name: str) -> bool:
    return Path(name).is_absolute() or Path(name).exists()


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
