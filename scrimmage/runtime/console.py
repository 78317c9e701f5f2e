"""What the terminal shows. Nothing here is read as markup or as a control code."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from rich import box, progress
from rich.console import Console
from rich.table import Table

from scrimmage.runtime.secrets import hidden

_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass
class _Latest:
    said_at: float = 0.0
    status: str = ""  # of the progress bar that is showing
    silent: bool = False


_latest = _Latest()


def printable(text: str) -> str:
    """With control codes written out, since a terminal would obey them."""
    return _CONTROL_CODES.sub(lambda code: ascii(code[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str, style: str | None = None) -> None:
    _latest.said_at = monotonic()
    _console().print(printable(hidden(text)), style=style, soft_wrap=True)


def silence() -> None:
    """For all ranks but the main process, which says the same."""
    _latest.silent = True


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow")


def say_status_if_quiet(seconds: float) -> None:
    """For a log file, which has no progress bar to show that the run is alive."""
    if monotonic() - _latest.said_at >= seconds and not _console().is_terminal:
        say(_latest.status or "Still working")


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, quiet=_latest.silent)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(done, note="")`. A log file gets the title, and a note for each tenth."""
    console = _console()
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=10),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        speed_estimate_period=600,
        refresh_per_second=1,
        disable=not console.is_terminal,
    )
    task = bar.add_task(printable(title), total=total, completed=done, note="")
    first = done + 1

    def advance(done: int, note: str = "") -> None:
        is_due = done == first or 10 * done // total > 10 * bar.tasks[0].completed // total
        bar.update(task, completed=done, note=note)
        left = bar.tasks[0].time_remaining
        estimate = f", {duration(left)} left" if left else ""
        _latest.status = f"{title} {done}/{total}{estimate}  {note}".rstrip()
        if note and is_due and not console.is_terminal:
            say(_latest.status)

    if not console.is_terminal:
        say(title)
    _latest.status = f"{title} {done}/{total}"
    try:
        with bar:
            yield advance
    finally:
        _latest.status = ""


def show_table(title: str | None, columns: list[str], rows: list[list[str]]) -> None:
    table = Table(
        *map(printable, columns),
        title=title and printable(title),
        box=box.SIMPLE_HEAD,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*map(printable, row))
    table.columns[0].no_wrap = True
    _console().print(table)
