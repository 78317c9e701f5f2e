"""Threads in the sandbox: a fault shows every time, and right code of any style passes."""

import pytest

from rlenvs.code_review._sandbox import Raised, Returned, call_each
from tests.rlenvs.code_review.reviews import SANDBOX

COUNTER = """
import threading, time
def f():
    count, lock = [0], threading.{lock}
    def add():
        {before}
        seen = count[0]
        count[0] = seen + 1
        {after}
    threads = [threading.Thread(target=add) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        {wait}
    return count[0]
"""
RIGHT = {
    "lock": "Lock()",
    "before": "lock.acquire()",
    "after": "lock.release()",
    "wait": "thread.join()",
}


def outcomes(**changes):
    first, again = call_each(SANDBOX, COUNTER.format(**RIGHT | changes), "f", [[], []])
    assert first == again
    return first


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"lock": "Semaphore(1)"},
        {"before": "lock.acquire(timeout=5)", "wait": "thread.join(timeout=5)"},
        {"before": "while not lock.acquire(blocking=False): pass"},
        {"wait": "while thread.is_alive(): pass"},
        {
            "lock": "RLock()",
            "before": "lock.acquire(); lock.acquire()",
            "after": "lock.release(); lock.release()",
        },
    ],
)
def test_right_code_agrees_with_real_threads(changes):
    scope = {}
    exec(COUNTER.format(**RIGHT | changes), scope)
    assert set(outcomes(**changes)) == {Returned(scope["f"]())} == {Returned(3)}


def test_in_lockstep_all_three_read_zero_before_any_writes():
    assert outcomes(before="pass", after="pass")[0] == Returned(1)


@pytest.mark.parametrize("wait", ["pass", "time.sleep(0.001)", "thread.join(timeout=0)"])
def test_without_a_join_the_caller_returns_before_any_work_is_done(wait):
    assert outcomes(wait=wait)[0] == Returned(0)


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"after": "pass"}, "Deadlock"),
        ({"after": "lock.acquire()"}, "Deadlock"),
        ({"after": "threading.Event().wait()"}, "Deadlock"),
        ({"after": "while seen < 10**5: seen += 1"}, "OutOfTime"),
        ({"after": "lock.release(); lock.release()"}, "RuntimeError"),
        (
            {"after": "for _ in range(20): threading.Thread(target=lock.acquire).start()"},
            "RuntimeError",
        ),
    ],
)
def test_a_call_that_cannot_finish_fails_and_frees_its_threads(changes, kind):
    assert outcomes(**changes)[-1].kind == kind


def test_an_error_in_a_thread_names_its_line():
    assert set(outcomes(after="1 / 0")) == {Raised("ZeroDivisionError", "division by zero", 9)}
