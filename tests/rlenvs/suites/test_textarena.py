import random
import re

import pytest

from algos.rollouts.runner import BaselineAgent, run_episodes
from rlenvs import UsageError
from rlenvs.suites import TextArena
from rlenvs.wrappers import Ending
from tests.rlenvs.suites.playing import finish, say, shown, start


def first_free(transcript):
    return re.findall(r"Available Moves: '(\[\d\])'", transcript)[-1]


def guessing(number=0, **settings):
    runner = start(TextArena, number, id="GuessTheNumber-v0", **settings)
    return runner, random.Random(runner.task.seed).randint(1, 20)


@pytest.mark.parametrize(("moves", "score"), [("246", 1), ("876", 1), ("875", 0), ("14568", 0.5)])
def test_a_win_a_loss_and_a_draw(moves, score):
    runner = start(TextArena, id="TicTacToe-v0", opponent=first_free)
    assert say(runner, *(f"[{each}]" for each in moves)).episode().score == score


def test_seats_alternate_and_only_the_present_board_and_its_moves_are_offered():
    runner = start(TextArena, 1, id="TicTacToe-v0", opponent=first_free)
    assert runner.env.instructions.startswith("You are Player 1")
    say(runner, "[4]")
    assert shown(runner).count("Current Board") == 1
    assert re.findall(r"\d", runner.dialogue.grammar()) == list("235678")


def test_one_player_scores_only_by_winning_unless_partial_credit_is_asked_for():
    runner, secret = guessing()
    near = f"[{secret % 20 + 1}]"
    assert (
        shown(say(runner, near)) == f"The target number is {'higher' if secret == 20 else 'lower'}."
    )
    assert say(runner, f"It is [{secret}]").episode().score == 1
    for credit in (False, True):
        runner, _ = guessing(kwargs={"max_turns": 1}, partial_credit=credit)
        wrong = (f"[{each}]" for each in range(2, 20) if each != secret)
        while not runner.ending:
            say(runner, next(wrong))
        assert (0 < runner.env.score < 1) == credit
    assert say(guessing(partial_credit=True)[0], near, "?", "?").episode().score == 0


def test_the_random_opponent_never_drops_a_disc_in_a_full_column():
    narrow = {"id": "ConnectFour-v0", "kwargs": {"num_rows": 2}, "moves": list(range(7))}
    episodes = [finish(start(TextArena, number, **narrow), "random") for number in range(10)]
    assert {each.ending for each in episodes} == {Ending.FINISHED}


def test_a_player_with_no_valid_move_passes():
    small = {"id": "Othello-v0", "kwargs": {"board_size": 4}}
    episodes = [finish(start(TextArena, number, **small), "random") for number in range(10)]
    assert "[pass]" in {turn.reply for each in episodes for turn in each.turns}


def test_a_game_that_echoes_replies_out_of_order_is_played():
    assert "invalid move" in shown(say(start(TextArena, id="Countdown-v0"), "?"))


def test_an_opponent_that_never_ends_its_turn_stops_the_run():
    with pytest.raises(UsageError, match="is stuck"):
        finish(start(TextArena, id="SpiteAndMalice-v0", opponent=lambda _: "[draw]"), "random")


def hanoi(discs, source="A", spare="B", target="C"):
    if discs:
        yield from hanoi(discs - 1, source, target, spare)
        yield f"[{source} {target}]"
        yield from hanoi(discs - 1, spare, source, target)


def test_a_long_game_is_played_to_its_own_limit_unless_max_steps_truncates_it():
    moves = list(hanoi(7))
    assert say(start(TextArena, id="TowerOfHanoi-v0-extreme"), *moves).episode().score == 1
    cut = say(start(TextArena, id="TowerOfHanoi-v0-extreme", max_steps=5), *moves[:5]).episode()
    assert (cut.ending, cut.score, bool(cut.sequel)) == (Ending.TRUNCATED, 0, True)


@pytest.mark.parametrize(
    "settings", [{"id": "TicTacToe-v0"}, {"id": "2048-v0-super-easy", "moves": ["Up", "Left"]}]
)
def test_interleaved_games_are_those_played_alone(settings):
    before = random.getstate()
    alone = [finish(start(TextArena, number, **settings), "random") for number in range(3)]
    runners = [start(TextArena, number, **settings) for number in range(3)]
    run_episodes(runners, BaselineAgent("random"), [each.task.seed for each in runners])
    assert [each.episode() for each in runners] == alone
    assert random.getstate() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "TicTacToe"}, "Did you mean 'TicTacToe-v0'"),
        ({"id": "ThreePlayerTicTacToe-v0"}, "neither one player nor two"),
        ({"id": "ConnectFour-v0"}, "Give env.moves, or env.opponent"),
        ({"id": "TicTacToe-v0", "opponent": lambda _: "pass"}, "no win for the model"),
        ({"id": "Set-v0"}, "a count of sets"),
        ({"id": "Bandit-v0"}, "the regret"),
        ({"id": "PublicGoodsGame-v0"}, "lists no moves for a random opponent"),
    ],
)
def test_what_cannot_be_played_says_why(settings, message):
    with pytest.raises(UsageError, match=message):
        start(TextArena, 1, **settings)
