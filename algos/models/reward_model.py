"""A Hugging Face sequence classifier as a reward function."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from rlenvs import UsageError
from rlenvs.core.dialogue import Message
from rlenvs.core.errors import CHECKED, EpisodeLostError, require_known

__all__ = ["RewardModel"]


@dataclass(frozen=True, config=CHECKED)
class RewardModel:
    """The sigmoid of a reward model's logit or, for a classifier, the probability of `label`."""

    name: str  # a hub id or a folder
    label: str | None = None
    sigmoid: bool = True  # or else the logit, or the label's log-odds
    reply_only: bool = False  # for a classifier of plain text, which should not see the prompt
    batch_size: PositiveInt = 8
    device: str = "auto"  # a GPU if there is one

    def __call__(
        self, conversations: Sequence[Sequence[Message]]
    ) -> list[float | EpisodeLostError]:
        tokenizer, network = _load(self.name, self.device)
        column = self._column(network.config)
        context = getattr(network.config, "max_position_embeddings", None)
        context = min(tokenizer.model_max_length, context or tokenizer.model_max_length)
        rows = [self._encode(tokenizer, each) for each in conversations]
        # Truncation would hide the end of a reply from the model that is to judge it.
        fitting = [at for at, row in enumerate(rows) if len(row["input_ids"]) <= context]
        fitting.sort(key=lambda at: len(rows[at]["input_ids"]))
        size = 1 if tokenizer.pad_token_id is None else self.batch_size
        batches = ([rows[at] for at in fitting[n : n + size]] for n in range(0, len(fitting), size))
        found = chain(*(self._rewards(tokenizer, network, each, column) for each in batches))
        rewards = dict(zip(fitting, found, strict=True))
        too_long = EpisodeLostError(f"It outgrows the reward model's context of {context} tokens.")
        return [rewards.get(at, too_long) for at in range(len(rows))]

    def _column(self, config: Any) -> int:
        labels = [config.id2label[at] for at in range(config.num_labels)]
        if self.label is None and len(labels) > 1:
            raise UsageError(f"{self.name} has several labels. Set label to one of: {labels}.")
        require_known(f"label of {self.name}", self.label or labels[0], labels)
        return labels.index(self.label or labels[0])

    def _encode(self, tokenizer: Any, conversation: Sequence[Message]) -> Any:
        *earlier, reply = conversation
        if self.reply_only:
            return tokenizer(reply["content"], split_special_tokens=True)
        if not tokenizer.chat_template:
            prompt = "\n".join(each["content"] for each in earlier)
            return tokenizer(prompt, reply["content"], split_special_tokens=True)
        tools = conversation[0].get("tools")
        return tokenizer.apply_chat_template(
            list(conversation), tools=tools, return_dict=True, sanitize_control_tokens=True
        )

    def _rewards(self, tokenizer: Any, network: Any, rows: list[Any], column: int) -> list[float]:
        import torch

        batch = tokenizer.pad(
            rows, padding=len(rows) > 1, padding_side="right", return_tensors="pt"
        )
        with torch.no_grad():
            logits = network(**batch.to(network.device)).logits.float()
        odds = logits[:, column]
        if logits.shape[1] > 1 and network.config.problem_type != "multi_label_classification":
            odds = odds - logits[:, torch.arange(logits.shape[1]) != column].logsumexp(1)
        return list((odds.sigmoid() if self.sigmoid else odds).tolist())


@cache  # each stage builds its own reward
def _load(name: str, device: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    from algos.models.precision import NO_HUB_KERNELS

    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
        dtype = "float32" if device == "cpu" else "auto"
        network, found = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=dtype, output_loading_info=True, **NO_HUB_KERNELS
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot load the reward model {name}: {error}") from error
    if missing := found["missing_keys"]:
        raise UsageError(
            f"{name} is not a reward model or a classifier: it lacks {min(missing)}, so its "
            "rewards would be random."
        )
    # A decoder is scored at its last token that is not padding, so the two must agree on which.
    if network.config.pad_token_id != tokenizer.pad_token_id:
        tokenizer.pad_token = None
    return tokenizer, network.to(device).eval()
