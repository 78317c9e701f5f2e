"""RL's defaults, once the policy is already good."""

import pytest

from tests.support.jobs import job_for
from tests.support.runs import LEAST


def last_algorithm(*overrides):
    return job_for("model=tiny", "gpu_tier=cpu", *overrides).stages[-1].algorithm


def settings_of(algorithm):
    return algorithm.learning_rate, algorithm.loss.kl_weight, algorithm.loss.uniform_kl_weight


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((), (3e-4, 0.01, 0.1)),
        (("warmup=sft",), (3e-5, 0.04, 0.0)),
        (("warmup=sft", "algo=dapo"), (3e-5, 0.0, 0.0)),
        (("curriculum=staged", "curriculum.stages=[{algo:sft},{}]"), (3e-5, 0.04, 0.0)),
        (("warmup=sft", "algo.learning_rate=3e-4", "exploration=uniform_kl"), (3e-4, 0.04, 0.1)),
        (("warmup=sft", "algo.loss.neglect_weight=0.2"), (3e-5, 0.04, 0.2)),
    ],
)
def test_only_what_nobody_chose_is_changed(overrides, expected):
    assert settings_of(last_algorithm(*overrides)) == expected


def test_a_critic_is_trained_before_it_steers():
    ppo = last_algorithm("warmup=sft", "algo=ppo", "algo.schedule=constant")
    assert [ppo.learning_rate_at(step, 20) for step in (1, 2, 3, 20)] == [0, 0, 1e-5, 1e-5]


@pytest.mark.parametrize("choice", ["experiment=gentle", "+sweep=gentle"])
def test_a_preset_that_repeats_a_default_has_still_chosen_it(launch, no_report, mine, choice):
    file = mine / "conf" / f"{choice.strip('+').replace('=', '/')}.yaml"
    file.parent.mkdir(exist_ok=True)
    file.write_text(
        "# @package _global_\nalgo: {learning_rate: 3e-4}\nexploration: {uniform_kl_weight: 0.1}\n"
    )
    finished = launch(choice, *LEAST, "warmup=sft", "warmup.steps=1")
    assert "from a trained policy: algo.loss.kl_weight=0.04\n" in finished.out
