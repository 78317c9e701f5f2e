"""The manual's result tables. Each stands between `<!-- KIND: NAME ... -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.results.record import RECORDS, Point, Record, Results, read
from rlenvs import UsageError
from scrimmage.report.terminal import interval

_BLOCK = re.compile(
    r"(<!-- (overview|runs|comparison|timing): ([^>]+) -->\n).*?(?=<!-- end -->)", re.DOTALL
)
_BASELINES = ("constant", "scripted")
_SOLVED, _LEARNED = 0.9, 0.8  # on validation seeds


def with_tables(page: str, records: Path = RECORDS) -> str:
    def filled(block: re.Match[str]) -> str:
        results = {name: read(name, records) for name in block[3].split()}
        kinds = {"overview": _overview, "runs": _runs, "comparison": _comparison, "timing": _timing}
        return block[1] + kinds[block[2]](results)

    return _BLOCK.sub(filled, page)


def compared(page: str, records: Path = RECORDS) -> Results:
    """The results in a page's comparison, if it has one."""
    lists = [block[3] for block in _BLOCK.finditer(page) if block[2] == "comparison"]
    return {name: read(name, records) for names in lists for name in names.split()}


def _overview(results: Results) -> str:
    header = ["`experiment=`", "Training", "Score, by seed", "Untrained"]
    header += [f"`{policy}` (seeds that beat it)" for policy in _BASELINES]
    rows = []
    for name, runs in results.items():
        scores = _scores(runs)
        row = [f"`{name}`", " + ".join(runs[0].algos), scores, _shared(runs, "untrained", 2)]
        rows.append(row + [_beaten(runs, policy) for policy in _BASELINES])
    return _table(header, rows)


def _beaten(runs: Sequence[Record], policy: str) -> str:
    if policy not in runs[0].scores:
        return "none"
    beaten = sum(policy in run.gains and run.gains[policy].ci95[0] > 0 for run in runs)
    return f"{_shared(runs, policy, 2)} ({beaten}/{len(runs)})"


def _runs(results: Results) -> str:
    """A second result is imitation alone for as long, which is shown beside the first by seed."""
    runs, *imitations = results.values()
    first = runs[0]
    # The model before the last stage, if it was trained at all, shows what that stage added.
    rivals = [*filter(_is_earlier_model, first.gains), *_BASELINES]
    rivals = [policy for policy in rivals if all(policy in run.gains for run in runs)]
    header = ["Seed", "Score", *(f"Minus `{policy}`" for policy in rivals)]
    rows = [
        [str(run.seed), interval(run.scores["trained"])]
        + [interval(run.gains[policy], "+") for policy in rivals]
        for run in runs
    ]
    provenance = _provenance(runs)
    for alone in imitations:
        header.append("SFT alone")
        scores = {run.seed: interval(run.scores["trained"]) for run in alone}
        for row, run in zip(rows, runs, strict=True):
            row.append(scores.get(run.seed, "not run"))
        provenance += f" SFT alone: {_provenance(alone)}"
    every = [run for own in results.values() for run in own]
    return f"{_table(header, rows)}\n{_baselines(every)}\n{provenance}\n"


def _comparison(results: Results) -> str:
    header = ["`algo=`", "Steps", "Minutes", "Score, by seed"]
    header += [f"Thousands of tokens to {_SOLVED}, by seed"]
    rows = [
        [
            f"`{' + '.join(runs[0].algos)}`",
            _span(run.curve[-1].step for run in runs),
            _span(run.minutes for run in runs),
            _scores(runs),
            ", ".join(map(_tokens_to_solve, runs)),
        ]
        for runs in results.values()
    ]
    every = [run for runs in results.values() for run in runs]
    return f"{_table(header, rows)}\n{_baselines(every)}\n{_provenance(every)}\n"


def _timing(results: Results) -> str:
    """Each result's name ends in its engine."""
    header = [
        "`engine=`",
        f"Minutes to {_LEARNED}, by seed",
        "Steps to it",
        "Test score at the end",
    ]
    rows = []
    for name, runs in results.items():
        firsts = [_first_at(_LEARNED, run) for run in runs]
        minutes = ", ".join(f"{each.minutes:.1f}" if each else "never" for each in firsts)
        steps = ", ".join(str(each.step) if each else "never" for each in firsts)
        scores = _scores(runs)
        rows.append([f"`{name.rpartition('_')[2]}`", minutes, steps, scores])
    every = [run for runs in results.values() for run in runs]
    return f"{_table(header, rows)}\n{_baselines(every)}\n{_provenance(every)}\n"


def _scores(runs: Sequence[Record]) -> str:
    return ", ".join(f"{run.scores['trained'].mean:.2f}" for run in runs)


def _first_at(score: float, run: Record) -> Point | None:
    return next((point for point in run.curve if point.score >= score), None)


def _tokens_to_solve(run: Record) -> str:
    first = _first_at(_SOLVED, run)
    if first is None:
        return "never"
    return "not counted" if first.tokens is None else f"{first.tokens / 1000:.0f}"


def _baselines(runs: Sequence[Record]) -> str:
    names = [each for each in runs[0].scores if each != "trained" and not _is_earlier_model(each)]
    scores = ", ".join(f"`{policy}` {_shared(runs, policy, 3)}" for policy in names)
    return f"On the same tasks: {scores}."


def _is_earlier_model(policy: str) -> bool:
    return policy == "initial" or policy.startswith("after_")


def _shared(runs: Sequence[Record], policy: str, digits: int) -> str:
    """A baseline's score. The untrained model's can differ by run, as precisions round."""
    scores = [run.scores[policy].mean for run in runs]
    low, high = min(scores), max(scores)
    if high - low <= 1e-3:
        low = high = scores[0]
    elif policy != "untrained":
        raise UsageError(f"The runs of one result disagree on the score of {policy}.")
    return " to ".join(dict.fromkeys(f"{each:z.{digits}f}" for each in (low, high)))


def _provenance(runs: Sequence[Record]) -> str:
    sentences = []
    for machine in dict.fromkeys(run.machine for run in runs):
        own = [run for run in runs if run.machine == machine]
        numbers = sorted({run.seed for run in own})
        seeds = f"Seed{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
        commits = ", ".join(dict.fromkeys(run.commit for run in own))
        span = _span(run.minutes for run in own)
        sentences.append(f"{seeds}: {commits}, {machine}{span and f', {span} minutes'}.")
    return " ".join(sentences)


def _span(values: Iterable[float | None]) -> str:
    known = sorted(round(each) for each in values if each is not None)
    return " to ".join(map(str, dict.fromkeys(known[:1] + known[-1:])))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (header, *rows))
    return "".join([head, "|---" * len(header) + "|\n", *body])
