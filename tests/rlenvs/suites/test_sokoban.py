from itertools import product

import numpy as np
import pytest

from rlenvs.suites import Sokoban
from rlenvs.suites.sokoban import _Room
from rlenvs.wrappers import Ending
from tests.rlenvs.suites.playing import finish, say, shown, start


def room_of(picture):
    cells = {(r, c): mark for r, row in enumerate(picture.split()) for c, mark in enumerate(row)}
    places = {mark: cell for cell, mark in cells.items()}
    floor = frozenset(cell for cell, mark in cells.items() if mark != "#")
    return _Room(floor, places["O"], places["X"], places["P"])


@pytest.mark.parametrize(
    ("before", "move", "after"),
    [
        ("PX_O", "right", "_ P X O"),
        ("PX#O", "right", "P X # O"),
        ("O_PX", "right", "O _ P X"),
        ("_PXO", "left", "P _ X O"),  # a box is never pulled
        ("P_XO", "up", "P _ X O"),
        ("POX_", "right", "_ S X _"),
    ],
)
def test_a_box_is_pushed_only_onto_floor(before, move, after):
    assert str(room_of(before).after(move)).splitlines()[0] == after


def test_the_oracle_wins_and_no_shorter_sequence_does():
    runners = [start(Sokoban, number) for number in range(20)]
    lengths = [len(finish(runner.fork(), "oracle").turns) for runner in runners]
    assert all(finish(runner.fork(), "oracle").score == 1 for runner in runners)
    short = [
        (runner, length) for runner, length in zip(runners, lengths, strict=True) if length < 6
    ]
    assert short
    for runner, length in short:
        for moves in product(["up", "down", "left", "right"], repeat=length - 1):
            assert say(runner.fork(), *moves).ending is None


def test_no_held_out_layout_is_trained_on_even_rotated_or_reflected():
    def layouts(split, count):
        for number in range(count):
            text = shown(start(Sokoban, number, split=split)).translate(str.maketrans("PX", "__"))
            grid = np.array([row.split() for row in text.splitlines()])
            yield from (np.rot90(each, k).tobytes() for each in (grid, grid.T) for k in range(4))

    trained, validation, test = map(
        set, map(layouts, ("train", "validation", "test"), (300, 40, 40))
    )
    assert len(test) > 8 * 20
    assert len(trained | validation | test) == len(trained) + len(validation) + len(test)


def test_the_estimate_counts_the_steps_left_and_the_cap_truncates():
    number = next(n for n in range(50) if len(finish(start(Sokoban, n), "oracle").turns) == 3)
    enough, too_few = (start(Sokoban, number, max_steps=steps) for steps in (3, 2))
    assert [each.env.estimate() for each in (enough, too_few)] == [{"score": 1}, {"score": 0}]
    assert finish(enough, "oracle").ending is Ending.FINISHED
    assert (finish(too_few, "oracle").ending, too_few.env.score) == (Ending.TRUNCATED, 0)
    assert (
        finish(say(start(Sokoban, number, max_steps=2), "?"), "oracle").ending is Ending.TRUNCATED
    )
