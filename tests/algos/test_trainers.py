from dataclasses import replace
from functools import partial
from math import nan
from statistics import fmean

import pytest

from algos._model_player import Decoding, ModelPlayer
from algos._sampler import BatchedSampler
from algos.advantages import GroupRelative
from algos.curricula import OneLevel
from algos.losses import ClippedSurrogate
from algos.rollouts import Branches, Episodes
from algos.trainers import PolicyGradient, _Trainer
from tests.games import Signs, arena_of, play
from tests.models import small_model

LOSS = ClippedSurrogate(0.2, 0.2, "sequences", 0.0, 0.3, "listed")
GRPO = PolicyGradient(GroupRelative(), LOSS, 1, 1e-2, "linear", 0)
ARENA = arena_of(partial(Signs, rounds=2), {"point": 1.0})


def trainer_for(model, algorithm=GRPO, rollout=None, steps=60):
    parts = (ARENA, OneLevel("default"), rollout or Branches(8, 8), Decoding(True, 1.0))
    return _Trainer(algorithm, model, *parts, seed=0, steps=steps)


def score_after_training(algorithm, rollout):
    model = small_model(fresh=True)
    trainer = trainer_for(model, algorithm, rollout)
    for _ in range(60):
        trainer.step()
    player = ModelPlayer(model, BatchedSampler(model), Decoding(True, 0.0))
    return fmean(episode.score for episode in play(ARENA, player, "default", 20))


@pytest.mark.parametrize("rollout", [Branches(8, 8), Episodes(4, 8)], ids=["branch", "episode"])
def test_grpo_learns_an_action_that_depends_on_the_observation(rollout):
    assert score_after_training(GRPO, rollout) == 1.0


def test_flipped_advantages_learn_the_worst_policy():
    flipped = replace(GRPO, advantage=lambda group: [-each for each in GroupRelative()(group)])
    assert score_after_training(flipped, Branches(8, 8)) == 0.0


def test_training_stops_when_it_keeps_going_wrong():
    broken = replace(GRPO, advantage=lambda group: [[nan] for _ in group.episodes])
    trainer = trainer_for(small_model(), broken)
    assert [trainer.step()["skipped"] for _ in range(2)] == [1, 1]
    with pytest.raises(FloatingPointError, match="3 steps in a row"):
        trainer.step()


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.5, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 2 / 3, 1 / 3]),
        ("cosine", [0.5, 1, 1, 0.75, 0.25]),
    ],
)
def test_schedules_by_hand(schedule, rates):
    algorithm = replace(GRPO, learning_rate=1.0, schedule=schedule, warmup_steps=2)
    assert [algorithm._learning_rate_at(step, 5) for step in range(1, 6)] == pytest.approx(rates)
