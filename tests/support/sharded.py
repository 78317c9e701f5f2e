"""One update, on ranks that have unequal numbers of micro-batches. Run it under a launcher."""

import sys
from pathlib import Path

import torch

from algos import distributed
from algos.hardware import Hardware
from algos.learner.batch import Batch, Sample
from algos.learner.update import Learner
from algos.losses import ClippedSurrogate
from algos.models.loading import load_model
from algos.sampling.teacher_forcing import unconstrained_completion
from tests.support.models import TINY


def measure(*, fsdp):
    hardware = Hardware("cpu", 32, 1024, checkpointing=True, fsdp=fsdp)
    model = load_model(TINY, hardware, seed=0)
    terms = {"kl_weight": 0.1, "entropy_weight": 0.0, "entropy_over": "all"}
    loss = ClippedSurrogate(clip_low=0.2, clip_high=0.2, average_over="tokens", **terms)
    learner = Learner(model, loss)
    for each in model.trainable().values():  # so that it differs from the reference model
        each.data += 0.05 * torch.randn(each.shape)
    lengths = [30, 30, 30, 4, 4]  # the first rank needs three passes, and the second one
    turns = [unconstrained_completion((9 + at,) * n, [5, 6 + at]) for at, n in enumerate(lengths)]
    learner.update(Batch([[Sample(turn, at - 1.5)] for at, turn in enumerate(turns)], 1e-3))
    frozen = [each for each in model.network.parameters() if not each.requires_grad]
    return {
        "frozen": sum((each.to_local() if fsdp else each).nbytes for each in frozen),
        "gradient": torch.cat([each.grad.flatten() for each in model.trainable().values()]),
    }


if __name__ == "__main__":
    distributed.join("cpu")
    torch.save(measure(fsdp=True), Path(sys.argv[1], f"{distributed.rank()}.pt"))
    distributed.leave()
