"""Reading every run in a folder, and saying why any cannot be used."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from yaml import YAMLError

from rlenvs import UsageError
from scrimmage._files import require_format
from scrimmage._folder import TRACEBACK, RunFolder, decisive
from scrimmage._records import FORMAT, Launch, Plan, Summary
from scrimmage._scores import by_policy, independent_scores, split_by

_UNREADABLE = (KeyError, OSError, TypeError, UsageError, ValueError, YAMLError)


@dataclass(frozen=True)
class Run:
    name: str  # its folder
    launch: Launch
    summary: Summary
    settings: dict[str, Any]  # all that can change the result, but the seed
    tasks: str  # equal for runs whose scores can be compared
    scores: dict[str, list[float]]  # by policy, the subject's first; one for each scenario
    validation: dict[int, list[float]]  # by step
    rows: list[dict[str, float]]


class LeftOut(NamedTuple):
    name: str
    overrides: str
    status: str
    reason: str


def read_runs(root: Path) -> tuple[list[Run], list[LeftOut]]:
    planned: dict[Path, list[str]] = {}
    left_out = []
    for file in sorted(root.rglob("sweep.json")):
        try:
            plan = Plan.model_validate_json(file.read_bytes())
            require_format(file, plan.format, FORMAT)
            planned |= _jobs(file.parent, plan)
        except _UNREADABLE as error:
            left_out.append(LeftOut(_name(file, root), "", "unreadable", _gist(error)))
    found = {file.parent for name in ("summary.json", "launch.json") for file in root.rglob(name)}
    runs: dict[tuple[str, int], Run] = {}
    for path in sorted(found | planned.keys(), key=_in_number_order):
        name, overrides = _name(path, root), " ".join(planned.get(path, ()))
        try:
            run = _read(RunFolder(path), name, overrides)
        except _UNREADABLE as error:
            run = LeftOut(name, overrides, "unreadable", _gist(error))
        if isinstance(run, LeftOut):
            left_out.append(run)
        elif (first := runs.setdefault((_key(run.settings), run.summary.seed), run)) is not run:
            reason = f"It has the settings and seed of {first.name}, and would count twice."
            left_out.append(LeftOut(name, " ".join(run.launch.overrides), "skipped", reason))
    return list(runs.values()), left_out


def _jobs(sweep: Path, plan: Plan) -> dict[Path, list[str]]:
    """Each job's folder. One that has begun says where it is, whatever hydra.sweep.subdir was."""
    folders = {number: sweep / str(number) for number in range(len(plan.jobs))}
    for file in sweep.rglob("launch.json"):
        launch = Launch.model_validate_json(file.read_bytes())
        if launch.job in folders:
            folders[launch.job] = file.parent
    return {folder: plan.jobs[number] for number, folder in folders.items()}


def _read(folder: RunFolder, name: str, overrides: str) -> Run | LeftOut:
    summary, traceback = folder.summary(), folder.path / TRACEBACK
    if summary is None:
        return LeftOut(name, overrides, "missing", "It left no result.")
    launch = Launch.model_validate_json((folder.path / "launch.json").read_bytes())
    overrides = overrides or " ".join(launch.overrides)
    if traceback.exists():  # the last job here, even if the folder holds an earlier one's result
        return LeftOut(name, overrides, "failed", summary.error or _last_line(traceback))
    if not isinstance(summary, Summary):
        reason = summary.error or "It has not finished. The same command resumes it."
        return LeftOut(name, overrides, summary.status, reason)
    config, episodes = folder.config(), folder.episodes()
    final, periodic = by_policy(episodes), by_policy(episodes, "periodic").get("trained", [])
    played = [(each.level, each.seed, each.scenario) for each in final[next(iter(summary.scores))]]
    rules = [config["env"], config["wrappers"]["parse"], config["wrappers"]["limit"]]
    return Run(
        name,
        launch,
        summary,
        {key: value for key, value in decisive(config).items() if key != "seed"},
        _key([rules, played]),
        {policy: independent_scores(each) for policy, each in final.items()},
        {int(step): independent_scores(each) for step, each in split_by(periodic, "step").items()},
        folder.metrics(),
    )


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()


def _in_number_order(path: Path) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in path.parts]


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _last_line(path: Path) -> str:
    return path.read_text(encoding="utf-8").strip().rpartition("\n")[2]
