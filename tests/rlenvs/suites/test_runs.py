"""The suites through the command line."""

import json
import sys
from random import Random

import numpy as np
import pytest

from algos.models import tiny
from algos.models.grammar import Constraint, Grammars
from rlenvs import Step, Task
from rlenvs.seeding import episode_seed
from rlenvs.suites import Gym, Sokoban
from rlenvs.wrappers import ParsePlan
from tests.rlenvs.suites.playing import say, start
from tests.rlenvs.suites.test_gym import LikeGem
from tests.support.envs import Signs
from tests.support.runs import LEAST, read_lines, summary_of

SUITES = ["babyai", "gym", "reasoning_gym", "sokoban", "textarena"]


@pytest.mark.slow
@pytest.mark.parametrize("env", SUITES)
def test_each_trains_with_a_critic(launch, no_report, tmp_path, env):
    finished = launch(*LEAST, f"env={env}", "algo=ppo", "max_reply_tokens=12")
    assert finished.code == 0, finished.err
    summary = summary_of(tmp_path / "run")
    assert summary["decoding"] == ("free" if env == "reasoning_gym" else "constrained")
    assert all("value_loss" in row for row in read_lines(tmp_path / "run" / "metrics.jsonl"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "env=babyai level=GoToLocal",
        "env=gym env.id=Taxi-v4 env.max_steps=20",
        "env=reasoning_gym env.task=syllogism",
        "env=sokoban",
        "env=textarena",
    ],
)
def test_each_passes_the_audit(launch, tmp_path, settings):
    finished = launch(
        "mode=audit", "audit.episodes=40", "audit.exploit_episodes=20", *settings.split()
    )
    assert finished.code == 0, finished.out + finished.err
    assert json.loads((tmp_path / "run" / "audit.json").read_text())["passed"]


def test_babyai_pays_less_for_a_slower_win(launch, no_report, tmp_path):
    whole_episodes = ("eval.episodes=6", "wrappers.limit.turns=12")
    finished = launch(*LEAST, "mode=eval", "env=babyai", *whole_episodes)
    assert finished.code == 0, finished.err
    episodes = read_lines(tmp_path / "run" / "episodes.jsonl")
    wins = [each["turns"] for each in episodes if each["score"] == 1]
    assert len({len(turns) for turns in wins}) > 1
    paid = [sum(turn["reward"] for turn in turns) for turns in wins]
    assert paid == pytest.approx([1 - 0.9 * len(turns) / 12 for turns in wins])


@pytest.mark.parametrize(
    ("env", "module", "package"),
    [
        ("babyai", "minigrid", "minigrid"),
        ("gym", "gymnasium", "gymnasium"),
        ("reasoning_gym", "reasoning_gym", "reasoning-gym"),
        ("textarena", "textarena", "textarena"),
    ],
)
def test_a_missing_package_gets_its_command(launch, monkeypatch, env, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    finished = launch(f"env={env}", "mode=eval", "policy=random")
    assert finished.code
    assert f"pip install {package}" in " ".join(finished.err.split())


@pytest.mark.parametrize(
    ("reply", "fault"),
    [("up", None), (" **Up**.", None), ("MOVE: up", None), ("up or down", "unparseable")],
)
def test_a_move_is_read_as_models_write_it(reply, fault):
    assert say(start(Sokoban), reply).turns[0].fault == fault


@pytest.mark.parametrize(
    "moves",
    [[str(n) for n in range(12)], ["up", "up left", "upright", "down"], ["[1]", "[10]", "é"]],
)
def test_constrained_decoding_can_write_each_move_and_nothing_else(moves):
    tokenizer = tiny.tokenizer()
    grammars = Grammars(tokenizer, len(tokenizer), tokenizer.eos_token_id)
    grammar = start(Gym, make=LikeGem, moves=moves).dialogue.grammar()

    def replies(choices):
        constraint = Constraint(grammars, grammar)
        written = constraint.forced()
        for token in choices:
            constraint.accept(token)
            written += [token, *(constraint.forced() if token != tokenizer.eos_token_id else ())]
        if written and written[-1] == tokenizer.eos_token_id:
            return [tokenizer.decode(written[:-1])]
        allowed = np.unpackbits(np.frombuffer(constraint.support, np.uint8), bitorder="little")
        return [
            each for token in np.flatnonzero(allowed) for each in replies([*choices, int(token)])
        ]

    assert {each.strip() for each in replies([])} == set(moves)


class SeededByNumpy(Signs):
    """NumPy refuses a seed of 2**32 or more."""

    def reset(self, task):
        assert 0 <= task.seed < 2**31
        np.random.RandomState(task.seed)
        return super().reset(task)

    def brief(self):
        return "Plan."

    def fork(self, chance=None):
        assert chance is None or 0 <= chance < 2**31
        return super().fork(chance)


def test_a_plan_is_rehearsed_with_such_a_seed_too():
    dialogue = ParsePlan(SeededByNumpy(), None)
    dialogue.reset(Task(Signs.levels[0], 0))
    policy = dialogue.env.policies()["random"]
    assert all(dialogue.reply_by(policy, Random(seed)).startswith("[") for seed in range(20))


def test_a_users_environment_gets_seeds_that_numpy_takes(launch, no_report):
    own = ("env=sokoban", "~env.max_steps", f"env._target_={__name__}.SeededByNumpy")
    own += ("wrappers.parse._target_=rlenvs.wrappers.ParseReplies",)
    finished = launch(*LEAST, *own, "rollout=branch", "rollout.continuations=1")
    assert finished.code == 0, finished.err
    refused = launch(*LEAST, *own, "rollout=branch", "train.wide_seeds=true")
    assert "train.wide_seeds was False, is True" in " ".join(refused.err.split())


class OneRareScenario(Signs):
    """Only the first validation seed scores, and all the others draw one other scenario."""

    def reset(self, task):
        self.cluster = "rare" if task.seed == episode_seed("validation", 0) else "common"
        return super().reset(task)

    def step(self, action):
        self.score = float(self.cluster == "rare")
        return Step("", {"point": 0.0}, done=True)


def test_a_validation_check_counts_a_repeated_scenario_once(launch, no_report, tmp_path):
    own = ("env=sokoban", "~env.max_steps", f"env._target_={__name__}.OneRareScenario")
    own += ("wrappers.parse._target_=rlenvs.wrappers.ParseReplies", "rollout=episode")
    finished = launch(*LEAST, *own, "eval.every=1", "eval.validation_episodes=4")
    assert finished.code == 0, finished.err
    assert read_lines(tmp_path / "run" / "metrics.jsonl")[-1]["validation_score"] == 0.5
