"""The script that runs inside the sandbox: it gives up its rights, then calls submitted code.

It is never told what a call should return, so nothing that happens here can forge a pass.
It imports only the standard library, and little of that, since every run pays for the start.
"""

import _thread
import builtins
import json
import os
import resource
import signal
import sys
from collections import deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from types import ModuleType
from typing import Any

RECORD = b"\x1e"  # begins a line that the runner wrote, among whatever the code prints
FILENAME = "<submitted>"

_NOBODY = 65534
_OPEN_FILES = 32


class OutOfTime(BaseException):
    """Not an `Exception`, which the code under test might catch."""


def main() -> None:
    job = json.load(sys.stdin)
    if job["contained"]:
        _step_down()
    import math  # only now, to prove that the standard library can still be read

    threads = None
    if job["scheduler"]:
        threads = ModuleType("threading")
        exec(job["scheduler"], vars(threads))
        threads.start_pool()
    _limit(math.ceil(job["seconds"] * len(job["calls"])) + 1, job["memory"])
    if job["contained"] and _can_spawn():
        sys.exit("the limit on processes has no effect here")
    signal.signal(signal.SIGPROF, _interrupt)
    _report('"ready"')
    for arguments in job["calls"]:
        _report(f"[{','.join(_outcomes(job, arguments, threads))}]")
    os._exit(0)


def _step_down() -> None:
    """Go on as a child without rights. Process 1 only waits, and its end ends the sandbox.

    Bubblewrap's own process 1 would do, but is left as a zombie where no init reaps orphans.
    """
    if os.fork():
        os.wait()
        os._exit(0)
    if os.getuid() == 0:  # no limit on processes binds root
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)


def _limit(seconds: int, memory: int) -> None:
    limits = {
        resource.RLIMIT_CPU: seconds,
        resource.RLIMIT_NPROC: 0,
        resource.RLIMIT_NOFILE: _OPEN_FILES,
        resource.RLIMIT_FSIZE: 0,
        resource.RLIMIT_CORE: 0,
    }
    if sys.platform == "linux":  # macOS refuses to limit the address space
        limits[resource.RLIMIT_AS] = memory
    for kind, most in limits.items():
        resource.setrlimit(kind, (most, most))


def _can_spawn() -> bool:
    try:
        _thread.start_new_thread(int, ())
    except RuntimeError:
        return False
    return True


def _outcomes(job: dict[str, Any], arguments: str, threads: ModuleType | None) -> Iterator[str]:
    """One for each interleaving, where there are threads."""

    def imported(name: str, *rest: Any, **named: Any) -> ModuleType:
        return threads if threads and name == "threading" else __import__(name, *rest, **named)

    def call() -> str:
        scope: dict[str, Any] = {"__builtins__": vars(builtins) | {"__import__": imported}}
        exec(compile(job["source"], FILENAME, "exec"), scope)
        value = eval(job["function"], scope)(*json.loads(arguments))
        return json.dumps({"value": value}, default=_listed)

    if threads is None:
        yield _attempt(_timed, call, job["seconds"])
        return
    for number in range(threads.INTERLEAVINGS):
        yield (outcome := _attempt(threads.interleave, call, FILENAME, number))
        if outcome.startswith('{"error": ["OutOfTime"'):
            return


def _timed(call: Callable[[], str], seconds: float) -> str:
    """By CPU time, which a busy machine does not use up."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return call()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _interrupt(*_: object) -> None:
    raise OutOfTime


def _attempt(run: Callable[..., str], *arguments: object) -> str:
    try:
        return run(*arguments)
    except BaseException as error:
        line, trace = getattr(error, "lineno", None), error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename == FILENAME:
                line = trace.tb_lineno
            trace = trace.tb_next
        kind, message = type(error).__name__, str(getattr(error, "msg", error))
        # Where a timer happens to stop a loop differs from run to run.
        return json.dumps({"error": [kind, message[:200], None if kind == "OutOfTime" else line]})


def _listed(value: object) -> list[object]:
    if isinstance(value, Iterator | range | deque | KeysView | ValuesView | ItemsView):
        return list(value)
    raise TypeError(f"the result holds a {type(value).__name__}, which is not plain data")


def _report(record: str) -> None:
    with open(1, "wb", closefd=False) as output:
        output.write(b"\n" + RECORD + record.encode() + b"\n")


if __name__ == "__main__":
    main()
