"""A request to stop unwinds the run as Ctrl-C does, so that the run can save itself."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NAMES = ("SIGTERM", "SIGUSR2")  # the second is how submitit has SLURM warn of the time limit


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Afterwards the signal goes to its earlier handler, which under submitit requeues the job."""
    received: list[int] = []

    def stop(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # another must not break into the saving
            raise KeyboardInterrupt

    names = _NAMES if threading.current_thread() is threading.main_thread() else ()
    numbers = [int(each) for each in signal.Signals if each.name in names]
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for number in received:
            if callable(handler := earlier[number]):
                handler(number, None)
        if received:
            sys.exit(128 + received[0])
