"""The manual's result tables. Each stands between `<!-- KIND: NAME ... -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.results.record import RECORDS, Record, read
from rlenvs import UsageError
from scrimmage.report.terminal import interval

Results = Mapping[str, Sequence[Record]]  # the runs under each name
_BLOCK = re.compile(r"(<!-- (overview|runs): ([^>]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
_BASELINES = ("constant", "scripted")


def with_tables(page: str, records: Path = RECORDS) -> str:
    def filled(block: re.Match[str]) -> str:
        results = {name: read(name, records) for name in block[3].split()}
        return block[1] + {"overview": _overview, "runs": _runs}[block[2]](results)

    return _BLOCK.sub(filled, page)


def _overview(results: Results) -> str:
    header = ["`experiment=`", "Training", "Score, by seed", "Untrained"]
    header += [f"`{policy}` (seeds that beat it)" for policy in _BASELINES]
    rows = []
    for name, runs in results.items():
        scores = ", ".join(f"{run.scores['trained'].mean:.2f}" for run in runs)
        row = [f"`{name}`", " + ".join(runs[0].algos), scores, _shared(runs, "untrained", 2)]
        for policy in _BASELINES:
            beaten = sum(policy in run.gains and run.gains[policy].ci95[0] > 0 for run in runs)
            row.append(f"{_shared(runs, policy, 2)} ({beaten}/{len(runs)})")
        rows.append(row)
    return _table(header, rows)


def _runs(results: Results) -> str:
    (runs,) = results.values()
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
    others = [each for each in first.scores if each != "trained" and not _is_earlier_model(each)]
    baselines = ", ".join(f"`{policy}` {_shared(runs, policy, 3)}" for policy in others)
    return f"{_table(header, rows)}\nOn the same tasks: {baselines}.\n{_provenance(runs)}\n"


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
        seeds = f"Seed{'s' * (len(own) > 1)} {', '.join(str(run.seed) for run in own)}"
        commits = ", ".join(dict.fromkeys(run.commit for run in own))
        minutes = sorted({round(run.minutes) for run in own if run.minutes is not None})
        span = " to ".join(map(str, dict.fromkeys(minutes[:1] + minutes[-1:])))
        sentences.append(f"{seeds}: {commits}, {machine}{span and f', {span} minutes'}.")
    return " ".join(sentences)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (header, *rows))
    return "".join([head, "|---" * len(header) + "|\n", *body])
