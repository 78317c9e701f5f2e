import gymnasium
import pytest

from rlenvs.suites import BabyAI
from rlenvs.wrappers import Ending
from tests.rlenvs.suites.playing import finish, say, shown, start

MOVES = ["left", "right", "forward", "pickup", "drop", "toggle"]
WORDS = ["zero", "one", "two", "three", "four", "five", "six"]


def twin_of(runner):
    """The same episode in Minigrid alone."""
    world = gymnasium.make(f"BabyAI-{runner.task.level}-v0").unwrapped
    world.reset(seed=runner.task.seed)
    return world


def test_the_view_lists_every_visible_object_alike_and_nothing_hidden():
    hidden = 0
    for number in range(15):
        runner = start(BabyAI, number, "GoToLocal")
        world, expected = twin_of(runner), []
        for at, each in enumerate(world.grid.grid):
            if each is None or each.type == "wall":
                continue
            offset = (at % world.width - world.agent_pos[0], at // world.width - world.agent_pos[1])
            right, ahead = world.right_vec @ offset, world.dir_vec @ offset
            if ahead < 0 or abs(right) > 3:  # one room, so nothing hides behind a wall
                hidden += 1
                continue
            side = f" {WORDS[abs(right)]} {'right' if right > 0 else 'left'}" * bool(right)
            expected.append(
                f"{each.color} {each.type}{side}" + f" {WORDS[ahead]} ahead" * bool(ahead)
            )
        mission, *lines = shown(runner).splitlines()
        assert mission == world.mission
        assert sorted(line for line in lines if "wall" not in line) == sorted(expected)
        assert sum(line.startswith("wall") for line in lines) == 1
    assert hidden


@pytest.mark.parametrize("level", ["GoToLocal", "PickupLoc", "OpenRedDoor", "PutNextLocal"])
def test_the_bot_wins_as_minigrid_judges_it(level):
    for number in range(3):
        runner = start(BabyAI, number, level, max_steps=None)
        world, episode = twin_of(runner), finish(runner, "scripted")
        rewards = [world.step(MOVES.index(turn.reply))[1] for turn in episode.turns]
        assert (episode.score, episode.ending, rewards[-1] > 0) == (1, Ending.FINISHED, True)
        assert [turn.components["reward"] for turn in episode.turns] == rewards


def test_a_carried_object_and_a_doors_state_are_shown():
    assert " carried" in shown_after("PickupLoc")
    assert "open red door one ahead" in shown_after("OpenRedDoor")


def test_where_the_bot_has_no_plan_it_loses_and_the_run_goes_on():
    assert " carried" in shown(start(BabyAI, 0, "PutNextS5N2Carrying"))
    episode = finish(start(BabyAI, 0, "KeyInBox"), "scripted")
    assert (episode.score, episode.turns[-1].reply) == (0, "left")


def test_the_bot_gives_up_where_its_plan_would_grow_for_ever():
    episodes = [finish(start(BabyAI, n, "UnlockToUnlock"), "scripted") for n in range(3)]
    assert any({turn.reply for turn in each.turns} == {"left"} for each in episodes)


def shown_after(level):
    runner = start(BabyAI, 0, level, max_steps=None)
    finish(runner, "scripted")
    return shown(runner)


@pytest.mark.parametrize(("settings", "steps"), [({}, 12), ({"max_steps": 3}, 3)])
def test_the_cap_truncates(settings, steps):
    runner = start(BabyAI, 0, "PickupLoc", **settings)
    episode = say(runner, "not a move", *["left"] * steps).episode()
    assert (episode.ending, episode.score) == (Ending.TRUNCATED, 0)
    assert episode.sequel[-1]["content"].startswith("pick up")


def test_every_level_is_offered_and_generating_one_prints_nothing(capsys):
    assert {"GoToObj", "BossLevel", "KeyCorridorS3R1"} < set(BabyAI().levels)
    for number in range(20):
        start(BabyAI, number, "GoToRedBall")
    assert not capsys.readouterr().out
