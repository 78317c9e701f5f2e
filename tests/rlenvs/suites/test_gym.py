import random

import gymnasium
import numpy as np
import pytest

from rlenvs import UsageError
from rlenvs.core.lifetime import closing_envs
from rlenvs.suites import Gym
from rlenvs.wrappers import Ending
from tests.rlenvs.suites.playing import finish, say, shown, start


class LikeGem:
    """Text both ways, with a suffix, and drawing from the global generators."""

    closed = 0

    def reset(self, seed=None):
        random.seed(seed)
        np.random.seed(seed)
        return "Say yes.", {"suffix": "Well?"}

    def step(self, text):
        return (
            f"{random.random()} {np.random.rand()}",
            float(text == "yes"),
            text == "yes",
            False,
            {},
        )

    def close(self):
        type(self).closed += 1


@pytest.mark.parametrize(
    ("id", "moves", "low", "high"),
    [
        ("FrozenLake-v1", "left down right up", 0, 1),
        ("CliffWalking-v1", "up right down left", -3000, 0),
        ("Taxi-v4", "south north east west pickup dropoff", -300, 20),
        ("Blackjack-v1", "stick hit", -1, 1),
    ],
)
def test_an_episode_is_gymnasiums_own_and_its_return_is_scaled(id, moves, low, high):
    for number in range(5):
        runner, real = start(Gym, number, id=id, max_steps=30), gymnasium.make(id, 30)
        episode = finish(runner, "random")
        real.reset(seed=runner.task.seed)
        steps = [real.step(moves.split().index(turn.reply)) for turn in episode.turns]
        total = sum(step[1] for step in steps)
        assert episode.ending is (Ending.FINISHED if steps[-1][2] else Ending.TRUNCATED)
        assert episode.metrics == {"return": total}
        assert episode.score == pytest.approx((total - low) / (high - low))
        paid = [turn.components["reward"] * (high - low) for turn in episode.turns]
        assert paid == pytest.approx([step[1] for step in steps])


def test_toy_text_is_shown_in_words_and_moves_go_where_they_say():
    lake = start(Gym, id="FrozenLake-v1", kwargs={"is_slippery": False})
    assert shown(say(lake, "down")) == "_ _ _ _\nP H _ H\n_ _ _ H\nH _ _ G"
    assert say(lake, "down", "right", "down", "right", "right").episode().score == 1
    assert shown(say(start(Gym, id="CliffWalking-v1"), "up", "right")) == "row 2, column 1"
    taxi = say(start(Gym, id="Taxi-v4"), *["north"] * 4, "south", "south", *["east"] * 4)
    assert shown(taxi).startswith("Taxi: row 2, column 4\nPassenger: row ")


def test_stalling_with_garbage_gets_the_lowest_score_and_reward():
    episode = say(start(Gym, id="CliffWalking-v1", max_steps=2), "up", "?", "?", "?").episode()
    assert (episode.ending, episode.score) == (Ending.TURN_LIMIT, 0)
    assert sum(turn.components.get("reward", 0) for turn in episode.turns) == pytest.approx(-1)


def test_any_other_task_takes_a_renderer_names_and_a_range():
    cart = {"id": "CartPole-v1", "moves": ["left", "right"], "max_steps": 4}
    assert len(shown(start(Gym, **cart)).split()) == 4
    runner = start(Gym, **cart, returns=(0, 8), render=lambda seen, env: f"moving {seen[1] > 0}")
    assert shown(say(runner, "right")) == "moving True"
    assert say(runner, "left", "right", "left").episode().score == 0.5
    assert finish(start(Gym, **cart, clip=True), "random").score == 1
    with pytest.raises(UsageError, match=r"return of 4, outside env.returns=\[0,1\]"):
        finish(start(Gym, **cart), "random")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Give env.id"),
        ({"id": "Pendulum-v1"}, "must be Discrete"),
        ({"id": "CartPole-v1", "moves": ["left"]}, "has 2 actions"),
        ({"id": "CartPole-v1", "moves": ["a", "a"]}, "different names"),
        ({"id": "CartPole-v1", "returns": (1, 1)}, "low < high"),
        ({"id": "CartPole-v1", "render": lambda seen, env: seen}, "must return text"),
        ({"id": "minigrid:MiniGrid-Empty-5x5-v0"}, "env.render=module.name"),
    ],
)
def test_what_cannot_be_played_says_why(settings, message):
    with pytest.raises(UsageError, match=message):
        start(Gym, **settings)


def test_an_object_with_text_is_played_and_closed(monkeypatch):
    monkeypatch.setattr(LikeGem, "closed", 0)
    with closing_envs():
        runner = start(Gym, make=LikeGem)
        assert (shown(runner), runner.env.actions) == ("Say yes.\nWell?", ())
        assert say(runner, "no", "yes").episode().score == 1
        listed = start(Gym, make=LikeGem, moves=["yes", "no"])
        assert listed.dialogue.grammar() == 'start: "yes" | "no"'
    assert LikeGem.closed == 2


def test_a_text_environment_keeps_its_history_even_where_moves_are_listed():
    assert not Gym(make=LikeGem, moves=["yes", "no"]).complete_observation
    assert Gym("FrozenLake-v1").complete_observation


def test_an_environment_that_samples_its_action_space_follows_the_seed():
    class Slippery(gymnasium.ActionWrapper):
        def action(self, action):
            return self.action_space.sample()

    def make():
        return Slippery(gymnasium.make("CliffWalking-v1"))

    first, second = (finish(start(Gym, make=make, max_steps=20), "random") for _ in range(2))
    assert first == second


def test_global_random_state_leaks_neither_between_episodes_nor_out_of_them():
    def outside():
        return random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]

    before, runners = outside(), [start(Gym, number, make=LikeGem) for number in (0, 1)]
    alone = [(random.Random(r.task.seed), np.random.RandomState(r.task.seed)) for r in runners]
    for _ in range(3):
        for runner, (python, numpy) in zip(runners, alone, strict=True):
            assert shown(say(runner, "no")) == f"{python.random()} {numpy.rand()}"
    assert outside() == before
