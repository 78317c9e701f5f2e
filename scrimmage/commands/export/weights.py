"""Writing the weights and the tokenizer, and checking what was written against the policy."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from torch import Tensor

from algos.hardware import Hardware
from algos.models import Model, precision, tiny
from algos.models.language_model import LanguageModel
from algos.models.loading import load_model, save_model
from algos.models.loading.architectures import auto_class, load_config
from rlenvs import UsageError
from rlenvs.wrappers import Message
from scrimmage.analysis.scores import by_policy
from scrimmage.commands.export.records import Check, Dtype, Trained
from scrimmage.config.instantiate import build
from scrimmage.runtime.console import say, warn

_CHECKED_TOKENS = 256
_NOTICEABLE = 0.25  # of what training changed
# The most that rounding is taken to move the logits, as a share of their size.
_ROUNDING = {"float32": 0.001, "float16": 0.03, "bfloat16": 0.2}


@torch.no_grad()
def write_weights(run: Trained, folder: Path, dtype: Dtype | None) -> Check:
    """The whole model in `dtype`, or with none, the adapter. All on the CPU, one copy at a time."""
    transformers.logging.disable_progress_bar()
    # The saved weights bring their own LoRA settings and template.
    own = {"name" if run.full else "adapter": str(run.weights.resolve()), "chat_template": None}
    spec: Model = build({"model": run.config["model"] | own}, "model")
    hardware: Hardware = replace(build(run.config, "gpu_tier"), device="cpu", checkpointing=False)
    if dtype is None and run.config["model"]["adapter"]:
        # Another's adapter may have options that transformers loads otherwise than PEFT does, and
        # rounding to 16 bits could hide the difference.
        hardware = replace(hardware, dtype="float32")
    say(f"Loading {run.summary.model}")
    policy = load_model(spec, hardware, seed=0)
    tokens = _turn(run, policy)
    trained, untrained_gap = _logits(policy.network, tokens), None
    if not run.full:
        with policy.network.disable_adapter():
            untrained_gap = _gap(_logits(policy.network, tokens), trained)

    config = load_config(spec)
    kind, quantised = auto_class(spec, config), getattr(policy.network, "is_quantized", False)
    policy.chat.tokenizer.save_pretrained(folder)
    if dtype is None:
        _write_adapter(policy, spec.name, folder)
        options = precision.loading_options(hardware, full=False, config=config)
    else:
        _write_whole(policy, run, folder, dtype)
        options = {"dtype": "auto"}
    del policy

    options |= precision.NO_HUB_KERNELS
    loaded = kind.from_pretrained(folder, trust_remote_code=spec.trust_remote_code, **options)
    precision.finish(loaded, hardware, full=False)
    exported = _logits(loaded.eval(), tokens)
    if not exported.isfinite().all():
        raise UsageError(f"This model overflows in {dtype}. Set export.dtype=bfloat16 or float32.")
    check = Check(
        tokens=tokens.shape[1],
        export_gap=_gap(exported, trained),
        untrained_gap=untrained_gap,
        loader=kind.__name__,
    )
    formats = [hardware.dtype, dtype or hardware.dtype, *["bfloat16"] * bool(quantised and dtype)]
    _require_same_policy(check, trained, formats, run, merged=bool(dtype))
    if untrained_gap and check.export_gap > _NOTICEABLE * untrained_gap:
        remedy = " The adapter is exact, and export.dtype=float32 nearly so." * bool(dtype)
        warn(
            f"Rounding to {dtype or hardware.dtype} moves the logits by "
            f"{check.export_gap / untrained_gap:.0%} of what training did.{remedy}"
        )
    return check


def _require_same_policy(
    check: Check, trained: Tensor, formats: list[str], run: Trained, *, merged: bool
) -> None:
    rounding = max(_ROUNDING[each] for each in formats) * float(trained.abs().mean())
    if check.export_gap > rounding:
        other = "without export.merge=true" if merged else "with export.merge=true"
        raise UsageError(
            f"Loaded by plain transformers, this export is another model: its logits differ from "
            f"the policy's by {check.export_gap:.2g}, and rounding explains {rounding:.2g}. "
            f"Nothing was written. Use {run.weights}{f', or try {other}' * (not run.full)}."
        )


def _write_adapter(policy: LanguageModel, base: str, folder: Path) -> None:
    if Path(base).is_dir():  # so that it is found from any working folder
        policy.network.peft_config["default"].base_model_name_or_path = str(Path(base).resolve())
    save_model(policy, folder)
    if base == tiny.NAME:  # it is on no hub, and transformers looks for a base beside its adapter
        tiny.network(tiny.tokenizer()).save_pretrained(folder)


def _write_whole(policy: LanguageModel, run: Trained, folder: Path, dtype: Dtype) -> None:
    network = policy.network
    if getattr(network, "is_quantized", False):
        # The policy is the adapter on the 4-bit weights, which are not the original ones.
        # Merging into them as they are would round the adapter away.
        network = _dequantised(network, run)
    if not run.full:
        _untie_if_adapted(network.get_base_model())
        network = network.merge_and_unload()
    network.generation_config.eos_token_id = sorted(policy.chat.stop_tokens)
    network.to(getattr(torch, dtype)).save_pretrained(folder)


def _dequantised(network: Any, run: Trained) -> Any:
    try:
        return PeftModel.from_pretrained(network.unload().dequantize(), run.weights)
    except NotImplementedError as error:
        raise UsageError(
            f"This checkpoint's weights cannot be dequantised: {error}\nDrop export.merge=true."
        ) from error


def _untie_if_adapted(base: Any) -> None:
    """Merged into a weight that they share, the head's adapter would change the embeddings too."""
    ends = (base.get_input_embeddings(), base.get_output_embeddings())
    if any([*each.children()] for each in ends):  # PEFT has wrapped it
        shared = {id(each) for each in ends[0].parameters()}
        for layer in ends[1].modules():
            if id(dict(layer.named_parameters(recurse=False)).get("weight")) in shared:
                layer.weight = torch.nn.Parameter(layer.weight.clone(), requires_grad=False)
        base.config.tie_word_embeddings = base.config.get_text_config().tie_word_embeddings = False


def _turn(run: Trained, policy: LanguageModel) -> Tensor:
    """The end of the first held-out prompt, and the policy's reply to it."""
    episode = by_policy(run.episodes)["trained"][0]
    messages: list[Message] = [
        {"role": "system", "content": episode.system_prompt},
        {"role": "user", "content": episode.turns[0].observation},
    ]
    reply = policy.chat.encode_reply(episode.turns[0].reply, constrained=True)
    return torch.tensor(
        [[*policy.chat.encode(messages, constrained=True), *reply][-_CHECKED_TOKENS:]]
    )


def _logits(network: Any, tokens: Tensor) -> Tensor:
    logits: Tensor = network(input_ids=tokens, use_cache=False).logits
    return logits.float()


def _gap(one: Tensor, other: Tensor) -> float:
    return float((one - other).abs().mean())
