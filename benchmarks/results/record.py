"""What is kept of a published run, in records/NAME/seedN.json."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import BaseModel

from rlenvs import UsageError
from scrimmage.report.ablation.runs import Run, read_runs
from scrimmage.report.ablation.tables import Row
from scrimmage.store.records import Estimate

RECORDS = Path(__file__).with_name("records")


class Point(BaseModel):
    """A validation score, with what training had cost by then."""

    step: int
    tokens: int | None
    minutes: float
    score: float


class Record(BaseModel):
    format: Literal[1] = 1
    commit: str
    machine: str
    overrides: list[str]
    seed: int
    algos: list[str]  # of each stage
    minutes: float | None  # of training, without evaluation
    scores: dict[str, Estimate]  # on test seeds, by policy
    gains: dict[str, Estimate]  # the trained model minus each policy, paired
    curve: list[Point]

    @classmethod
    def of(cls, run: Run, commit: str, machine: str) -> Self:
        summary = run.summary
        if (summary.mode, summary.split) != ("train", "test"):
            raise UsageError("A published result is a training run that was scored on test seeds.")
        costs = Row([], [run], []).costs()
        curve = [
            Point(step=step, tokens=tokens and round(tokens), minutes=minutes, score=fmean(scores))
            for step, scores in sorted(run.validation.items())
            for tokens, minutes in [costs[step]]
        ]
        return cls(
            commit=commit,
            machine=machine,
            overrides=run.launch.overrides,
            seed=summary.seed,
            algos=[stage.algo for stage in summary.stages],
            minutes=costs[summary.steps][1],
            scores=dict(summary.scores),
            gains={
                policy: summary.paired[pair]
                for policy in summary.scores
                if (pair := f"trained_vs_{policy}") in summary.paired
            },
            curve=curve,
        )

    def as_json(self) -> str:
        """Rounded, and with a line for each field."""
        fields = json.loads(self.model_dump_json(), parse_float=lambda text: round(float(text), 6))
        lines = (f' "{name}": {json.dumps(value)}' for name, value in fields.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"


Results = Mapping[str, Sequence[Record]]  # the runs under each name


def add(name: str, run_folder: Path, commit: str, machine: str, records: Path = RECORDS) -> Path:
    found = read_runs([run_folder])
    if len(found.runs) != 1 or found.left_out:
        raise UsageError(f"{run_folder} is not the folder of one finished run.")
    record = Record.of(found.runs[0], commit, machine)
    file = records / name / f"seed{record.seed}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(record.as_json(), encoding="utf-8")
    return file


def read(name: str, records: Path = RECORDS) -> list[Record]:
    """In order of seed."""
    found = [Record.model_validate_json(f.read_bytes()) for f in (records / name).glob("*.json")]
    if not found:
        raise UsageError(f"{records / name} holds no record.")
    return sorted(found, key=lambda record: record.seed)
