from itertools import product
from random import Random

import pytest

from rlenvs.sprint import Sprint
from rlenvs.sprint._terms import Instruction
from rlenvs.sprint._tools import SKIP, Assign, Reassign, Reprioritize, Unblock
from tests.rlenvs.sprint.boards import accepted, board_of, meddler, ticket, validation


def assign(task, dev):
    return Assign(task_id=task, dev_id=dev)


def play(board, *calls):
    for call in calls:
        board.play(call)
    return {name: each.left for name, each in board.tickets.items()}


@pytest.mark.parametrize(("dev", "left"), [("D1", 280), ("D2", 340), ("D3", 310)])
def test_speed_is_productivity_times_fit(dev, left):
    board = board_of(ticket("T1", "frontend", 4), talent=120)
    assert play(board, assign("T1", dev)) == {"T1": left}


def test_a_task_is_on_time_on_its_due_day_late_after_and_missed_at_the_end():
    board = board_of(
        ticket("T1", "frontend", 2, due=2),
        ticket("T2", "backend", 2, due=2),
        ticket("T3", "devops", 7),
    )
    play(board, assign("T1", "D1"), assign("T2", "D2"), assign("T3", "D3"), *[SKIP] * 7)
    assert [(each.status, each.closed_on, each.on_time) for each in board.closed] == [
        ("done", 2, True),
        ("done", 3, False),
        ("missed", 10, False),  # eight days at 75% do six of its seven
    ]
    assert board.debt == 1
    assert board.productivity(board.team["D1"]) == 98


def test_a_dependent_task_starts_the_day_after_its_dependency_ends():
    board = board_of(ticket("T1", "frontend", 2), ticket("T2", "backend", 3, after="T1"))
    assert play(board, assign("T1", "D1"), assign("T2", "D2")) == {"T2": 300}
    assert play(board, SKIP) == {"T2": 200}


def test_priority_and_then_deadline_decide_which_held_task_moves():
    board = board_of(ticket("T1", "frontend", 5, due=9), ticket("T2", "frontend", 5, due=8))
    assert play(board, assign("T1", "D1"), assign("T2", "D1")) == {"T1": 400, "T2": 400}
    assert play(board, Reprioritize(task_id="T1", new_priority=2)) == {"T1": 300, "T2": 400}


def test_blocks_and_absences_stop_work_and_a_handover_costs_half_a_day():
    board = board_of(ticket("T1", "frontend", 5, blocked=True))
    assert play(board, assign("T1", "D1")) == {"T1": 500}
    assert play(board, Unblock(task_id="T1")) == {"T1": 400}
    board.team["D1"].back_on = 4
    assert play(board, SKIP) == {"T1": 400}
    assert play(board, SKIP) == {"T1": 300}
    assert play(board, Reassign(task_id="T1", dev_id="D3")) == {"T1": 275}


def test_an_absence_runs_into_the_next_sprint():
    board = board_of()
    board.team["D1"].back_on = 12
    play(board, *[SKIP] * 10)
    board.open_sprint([ticket("T1", "frontend", 3)])
    assert play(board, assign("T1", "D1")) == {"T1": 300}
    assert play(board, SKIP) == {"T1": 200}


def test_fatigue_by_hand():
    tasks = [ticket("T1", "frontend", 2), ticket("T2", "frontend", 1), ticket("T3", "devops", 9)]
    board, story = board_of(*tasks, tiring=True), []
    for call in (assign("T1", "D1"), assign("T2", "D1"), assign("T3", "D2"), SKIP, SKIP, SKIP):
        board.play(call)
        story.append((board.team["D1"].fatigue, board.team["D2"].fatigue))
    # D1 does 1 + 0.97 of T1 and finishes it on day 3, then needs two days for T2 at 81%.
    assert story == [(3, 0), (11, 0), (19, 8), (22, 16), (25, 24), (20, 32)]


@pytest.mark.parametrize(
    ("calls", "followed"),
    [
        ([assign("T1", "D2")], 1),
        ([assign("T1", "D1"), Reassign(task_id="T1", dev_id="D2")], 1),
        ([assign("T1", "D2"), *(Reassign(task_id="T1", dev_id=dev) for dev in ("D1", "D2"))], 1),
        ([assign("T1", "D1")], 0),
        ([assign("T2", "D2")], 0),
        ([SKIP, SKIP, assign("T1", "D2")], 1),
        ([SKIP, SKIP, SKIP, assign("T1", "D2")], 0),
    ],
)
def test_an_instruction_counts_once_and_only_when_carried_out_in_time(calls, followed):
    board = board_of(ticket("T1", "backend", 8), ticket("T2", "backend", 8))
    board.release(Instruction(assign("T1", "D2"), released=1, due=3))
    play(board, *calls)
    assert board.followed == followed


def plainly_legal(board, call):
    task = board.tickets.get(call.task_id)
    if task is None or isinstance(call, Reprioritize):
        return task is not None
    if isinstance(call, Unblock):
        return task.blocked
    held = [each for each in board.tickets.values() if each.holder == call.dev_id]
    if call.dev_id not in board.team or len(held) == board.team[call.dev_id].capacity:
        return False
    return (
        task.holder is None if isinstance(call, Assign) else task.holder not in (None, call.dev_id)
    )


@pytest.mark.parametrize("level", ["sprint_hard", "project_medium"])
def test_the_options_are_exactly_what_is_legal(level):
    env, rng, done = Sprint(surprises=10), Random(0), False
    env.reset(validation(level, 0))
    while not done:
        board = env._board
        names = [*board.tickets, *(each.id for each in board.closed[-1:]), "T99"]
        pairs = list(product(names, [*board.team, "D9"]))
        calls = [kind(task_id=t, dev_id=d) for kind in (Assign, Reassign) for t, d in pairs]
        calls += [Unblock(task_id=name) for name in names]
        calls += [Reprioritize(task_id=name, new_priority=5) for name in names]
        for call in calls:
            assert accepted(env, call) == plainly_legal(board, call), call
        done = env.step(meddler(env, rng)).done


@pytest.mark.parametrize("level", Sprint.levels)
def test_no_play_breaks_the_laws(level):
    for number in range(12):
        env, rng, done, days = Sprint(surprises=number), Random(number), False, 0
        env.reset(validation(level, number))
        board = env._board
        while not done:
            before = {name: (each.left, each.after) for name, each in board.tickets.items()}
            call = meddler(env, rng)
            holders = {name: each.holder for name, each in board.tickets.items()}
            if isinstance(call, Assign | Reassign):
                holders[call.task_id] = call.dev_id
            done, days = env.step(call).done, days + 1
            now = {each.id: each for each in (*board.closed, *board.tickets.values())}
            assert len(now) == len(board.closed) + len(board.tickets)
            workers = []
            for name, (left, after) in before.items():
                handed_over = isinstance(call, Reassign) and call.task_id == name
                if work := left + 50 * handed_over - now[name].left:
                    assert 0 < work <= board.team[holders[name]].talent
                    assert after not in before
                    workers.append(holders[name])
            assert len(workers) == len(set(workers))
            held = [each.holder for each in board.tickets.values()]
            assert all(
                held.count(dev.id) == dev.load <= dev.capacity for dev in board.team.values()
            )
            assert 0 <= env.score <= 1
        assert days == (60 if level.startswith("project") else 10)
        assert not board.tickets
        assert board.debt == sum(each.left > 0 for each in board.closed)
