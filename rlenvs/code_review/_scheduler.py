"""What submitted code gets when it imports `threading`: real threads that take turns, line by line.

The turns follow a fixed plan, so a race is lost every time and a deadlock is seen at once, however
busy the machine. Like the runner, this runs inside the sandbox.
"""

import _thread
import sys
from collections.abc import Callable, Iterable, Mapping
from random import Random
from types import FrameType
from typing import Any

INTERLEAVINGS = 12

_POOL_SIZE = 12
_MOST_TURNS = 5000
_HEAD_START = 300  # turns; bounded, so that a caller that polls does not starve the others
_NAP = 60  # turns

_idle: list["_Strand"] = []


class Deadlock(BaseException):
    """Every thread waits for another."""


class OutOfTime(BaseException):
    """The threads have had all their turns."""


class _Abandoned(BaseException):
    """Unwinds a thread whose call is over."""


class _Strand:
    """A real thread. It runs only between being let through its gate and passing the turn on."""

    def __init__(self) -> None:
        self.gate = _thread.allocate_lock()
        self.gate.acquire()
        self.ready: Callable[[], object] = lambda: True
        self.gives_up = False  # its wait has a timeout
        self.wakes = 0  # until this turn it runs only if no other can
        self.work: Callable[[], None] = lambda: None

    def serve(self) -> None:
        while self.gate.acquire():
            self.work()


class _Schedule:
    """Number 0 runs the threads in lockstep, and the rest draw half of the turns.

    Half let the caller run ahead, so that its threads overlap and a missing join shows. In half,
    a thread naps on taking or leaving a lock, so that another can come between.
    """

    def __init__(self, filename: str, number: int) -> None:
        self._filename, self._rng = filename, Random(number)
        self._drawn = 0.5 if number else 0.0
        self._head_start = 0 if number % 2 else _HEAD_START
        self._nap = _NAP if number // 2 % 2 else 0
        self.current = self._caller = _Strand()
        self._strands, self._turns = [self._caller], 0
        self._over = False
        self.failure: BaseException | None = None

    def trace(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and not self._over:
            self.wait(lambda: True)
        return self.trace if frame.f_code.co_filename == self._filename else None

    def wait(self, ready: Callable[[], object], timeout: float | None = None) -> bool:
        """A timeout above zero runs out only when no other thread can move."""
        strand = self.current
        if not self._over and timeout != 0:
            strand.ready, strand.gives_up = ready, timeout is not None and timeout > 0
            self._pass_turn()
            strand.gate.acquire()
        if self._over:
            raise _Abandoned
        return bool(ready())

    def nap(self) -> None:
        self.current.wakes = self._turns + self._nap

    def spawn(self, run: Callable[[], None]) -> None:
        def work() -> None:
            sys.settrace(self.trace)
            try:
                if not self._over:
                    run()
            except BaseException as error:
                self._stop(error)
            sys.settrace(None)
            strand.ready, strand.gives_up = lambda: False, False
            _idle.append(strand)
            self._pass_turn(leaving=True)

        if not _idle:
            raise RuntimeError(f"can't run more than {_POOL_SIZE} threads at once")
        strand = _idle.pop()
        strand.work, strand.ready, strand.wakes = work, lambda: True, 0
        self._strands.append(strand)

    def close(self, failure: BaseException | None) -> None:
        """Unwind the threads that are left, which frees them for the next call."""
        self._stop(failure)
        self._pass_turn()
        self._caller.gate.acquire()

    def _stop(self, failure: BaseException | None) -> None:
        if not self._over:
            self._over, self.failure = True, failure

    def _pass_turn(self, *, leaving: bool = False) -> None:
        at = self._strands.index(self.current) + 1
        queue = self._strands[at:] + self._strands[:at]
        if leaving:
            self._strands.remove(queue.pop())
        able = [each for each in queue if each.ready()] or [each for each in queue if each.gives_up]
        self._turns += 1
        if not able or self._turns > _MOST_TURNS:
            self._stop(OutOfTime() if able else Deadlock("every thread is waiting"))
        if self._over:
            self.current = self._strands[-1]  # the caller is first in the list, so it wakes last
        elif self._turns < self._head_start and self._caller in able:
            self.current = self._caller
        else:
            awake = [each for each in able if each.wakes <= self._turns] or able
            self.current = self._rng.choice(awake) if self._rng.random() < self._drawn else awake[0]
        self.current.gate.release()


_schedule: _Schedule


def start_pool() -> None:
    """Before the limit on processes falls to zero, after which no thread can be started."""
    _thread.stack_size(2**20)
    for _ in range(_POOL_SIZE):
        _idle.append(_Strand())
        _thread.start_new_thread(_idle[-1].serve, ())


def interleave(call: Callable[[], str], filename: str, number: int) -> str:
    """The call's result as it stood on returning. An error in any thread is the call's error."""
    global _schedule
    _schedule, result, failure = _Schedule(filename, number), "", None
    sys.settrace(_schedule.trace)
    try:
        result = call()
    except BaseException as error:
        failure = error
    sys.settrace(None)
    _schedule.close(failure)
    if _schedule.failure:
        raise _schedule.failure
    return result


class Thread:
    def __init__(
        self,
        group: None = None,
        target: Callable[..., object] | None = None,
        name: str | None = None,
        args: Iterable[object] = (),
        kwargs: Mapping[str, object] | None = None,
        *,
        daemon: bool | None = None,
    ) -> None:
        self.name, self.daemon = name, daemon
        self._call: Callable[[], object] = lambda: target and target(*args, **(kwargs or {}))
        self._started = self._finished = False

    def run(self) -> None:
        self._call()

    def start(self) -> None:
        def run() -> None:
            self.run()
            self._finished = True

        if self._started:
            raise RuntimeError("threads can only be started once")
        self._started = True
        _schedule.spawn(run)

    def join(self, timeout: float | None = None) -> None:
        if not self._started:
            raise RuntimeError("cannot join thread before it is started")
        _schedule.wait(lambda: self._finished, timeout)

    def is_alive(self) -> bool:
        return self._started and not self._finished


class Semaphore:
    def __init__(self, value: int = 1) -> None:
        self._free = value

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        got = self._free > 0 or (blocking and _schedule.wait(lambda: self._free, timeout))
        self._free -= got
        _schedule.nap()
        return got

    def release(self) -> None:
        self._free += 1
        _schedule.nap()

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


class Lock(Semaphore):
    def locked(self) -> bool:
        return not self._free

    def release(self) -> None:
        if self._free:
            raise RuntimeError("release unlocked lock")
        super().release()


class RLock(Semaphore):
    _holds: tuple[_Strand, ...] = ()

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        got = _schedule.current in self._holds or super().acquire(blocking, timeout)
        self._holds += (_schedule.current,) * got
        return got

    def release(self) -> None:
        if _schedule.current not in self._holds:
            raise RuntimeError("cannot release un-acquired lock")
        self._holds = self._holds[1:]
        self._free = int(not self._holds)


class Event:
    _set = False

    def is_set(self) -> bool:
        return self._set

    def set(self) -> None:
        self._set = True

    def clear(self) -> None:
        self._set = False

    def wait(self, timeout: float | None = None) -> bool:
        return _schedule.wait(self.is_set, timeout)
