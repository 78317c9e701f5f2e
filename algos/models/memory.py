"""How much memory a run will need, from the model's shape alone, and the budgets that fit."""

from dataclasses import replace
from typing import Any, NamedTuple

import psutil
import torch
from torch import nn

from algos.hardware import Hardware
from algos.models.precision import published_quantisation, uses_nf4
from algos.models.sharding import shard_count

_GB = 2**30
OVERHEAD_GB = 0.7  # the libraries on a CPU; on a GPU, their workspaces and the scoring of logits
_NF4_BYTES = 0.53  # with its quantised scales
_CACHE_ROOM = 1.25  # the KV cache grows by a quarter at a time
_LEAST_BUDGET = 512  # below it, only running out of memory lowers a budget


class Memory(NamedTuple):
    """Sampling and learning take turns, so only the larger of the two counts."""

    fixed_gb: float  # weights and optimiser, which no budget can lower
    cached_token_gb: float
    trained_token_gb: float

    def total_gb(self, hardware: Hardware) -> float:
        sampling = self.cached_token_gb * hardware.cache_tokens
        learning = self.trained_token_gb * hardware.micro_batch_tokens
        return OVERHEAD_GB + self.fixed_gb + max(sampling, learning)

    def fit(self, hardware: Hardware, available_gb: float) -> Hardware:
        """Halve each token budget until it fits in the tier's fraction of `available_gb`."""
        if hardware.memory_fraction is None:
            return hardware
        room = hardware.memory_fraction * available_gb - OVERHEAD_GB - self.fixed_gb

        def halved(tokens: int, each_gb: float) -> int:
            while tokens * each_gb > max(room, 0) and tokens // 2 >= _LEAST_BUDGET:
                tokens //= 2
            return tokens

        return replace(
            hardware,
            cache_tokens=halved(hardware.cache_tokens, self.cached_token_gb),
            micro_batch_tokens=halved(hardware.micro_batch_tokens, self.trained_token_gb),
        )


def available_gb(hardware: Hardware) -> float:
    """On a GPU, what no process holds. On a CPU, all of it: the system can page others out."""
    if hardware.device == "cpu":
        return float(psutil.virtual_memory().total / _GB)
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0] / _GB


def estimate(network: Any, hardware: Hardware, rank: int | None, *, training: bool) -> Memory:
    """`network` needs no weights. With no LoRA `rank`, every weight is trained."""
    head, text = network.get_output_embeddings(), network.config.get_text_config()
    linears = [each for each in network.modules() if isinstance(each, nn.Linear) and each != head]
    everything, in_linears = network.num_parameters(), sum(each.weight.numel() for each in linears)
    edges = sum(each.in_features + each.out_features for each in linears)
    size, layers = getattr(torch, hardware.dtype).itemsize, text.num_hidden_layers

    if rank is None:  # in float32, with the copy that autocast makes
        weights, trained = (4.0 + size % 4) * everything, everything
        in_32_bits = network.get_input_embeddings().weight.numel()
    else:
        published = published_quantisation(network.config) not in (None, "mxfp4")
        quantised = published or uses_nf4(hardware, network.config, full=False)
        trained, in_32_bits = rank * edges, 0
        weights = (_NF4_BYTES if quantised else size) * in_linears
        weights += size * (everything - in_linears)
        if (shards := shard_count(hardware)) > 1:  # a pass gathers the embeddings and two layers
            gathered = everything - in_linears + 2 * in_linears / layers
            weights = weights / shards + size * gathered
        weights += 4 * trained
    in_8_bits = trained - in_32_bits if hardware.optimiser == "adamw_8bit" else 0
    moments = 2 * (in_8_bits + 4 * (trained - in_8_bits))
    fixed = weights + training * (moments + 8 * trained)  # and the gradient, and the KL reference

    heads = text.num_attention_heads
    width = getattr(text, "head_dim", None) or text.hidden_size // heads
    keys_and_values = 2 * (getattr(text, "num_key_value_heads", 0) or heads) * width
    # Attention copies one layer's at a time. Float32 weights give float32 keys, even in autocast.
    cached = (4 if rank is None else size) * keys_and_values * (_CACHE_ROOM * layers + 2)

    # Measured, for each input and output of a linear layer: 5.5 bytes, or 4.6 at most in 16 bits.
    edge_bytes = 4 + size / 2
    kept = (
        edges / layers + layers * text.hidden_size if hardware.activation_checkpointing else edges
    )
    logits = 2 * size * text.vocab_size  # with their gradient, if every token is a choice
    return Memory(fixed / _GB, cached / _GB, training * (edge_bytes * kept + logits) / _GB)
