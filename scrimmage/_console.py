"""What the terminal shows. Nothing here is read as markup."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich import box, progress
from rich.console import Console
from rich.table import Table

from scrimmage._records import Comparison, Estimate, Summary, standing


def say(text: str, style: str | None = None) -> None:
    _console().print(text, style=style, soft_wrap=True)


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow")


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(done, note="")`. A log file gets the title, and a note for each tenth."""
    console = _console()
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        speed_estimate_period=600,
        refresh_per_second=1,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=done, note="")

    def advance(done: int, note: str = "") -> None:
        tenths_before = 10 * bar.tasks[0].completed // total
        bar.update(task, completed=done, note=note)
        if note and not console.is_terminal and 10 * done // total > tenths_before:
            left = bar.tasks[0].time_remaining
            estimate = f", {timedelta(seconds=round(left))} left" if left else ""
            say(f"{title} {done}/{total}{estimate}  {note}")

    if not console.is_terminal:
        say(title)
    with bar:
        yield advance


def interval(estimate: Estimate, sign: str = "") -> str:
    return bracketed(estimate.mean, *estimate.ci95, sign)


def bracketed(mean: float, low: float, high: float, sign: str = "") -> str:
    return f"{mean:{sign}.3f} [{low:{sign}.3f}, {high:{sign}.3f}]"


def show_table(title: str | None, columns: list[str], rows: list[list[str]]) -> None:
    table = Table(*columns, title=title, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    for row in rows:
        table.add_row(*row)
    table.columns[0].no_wrap = True
    _console().print(table)


def _means(parts: Mapping[str, Comparison]) -> list[list[str]]:
    return [
        [name, *(f"{score.mean:.3f}" for score in part.scores.values())]
        for name, part in parts.items()
    ]


def show_results(summary: Summary, folder: Path) -> None:
    subject, score = next(iter(summary.scores.items()))
    title = f"{summary.env}, level {summary.level}: {summary.split} seeds, n = {score.n}"
    columns = ["policy", "score [95%]"] + [f"{subject}'s lead [95%]", ""] * bool(summary.paired)
    rows = []
    for name, each in summary.scores.items():
        difference = summary.paired.get(f"{subject}_vs_{name}")
        comparison = (interval(difference, "+"), standing(difference)) if difference else ()
        rows.append([name, interval(each), *comparison])
    show_table(title, columns, rows)
    sections = {"level": summary.by_level, "benchmark": summary.benchmarks, "probe": summary.probes}
    for kind, parts in sections.items():
        if parts:
            show_table(None, [kind, *next(iter(parts.values())).scores], _means(parts))
    say(summary.verdict, "bold")
    for warning in summary.warnings:
        warn(warning)
    say(f"Report: {folder / 'report.html'}")
