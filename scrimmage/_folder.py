"""The run folder: the one place that reads and writes a run's files."""

import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from rlenvs import UsageError
from scrimmage._records import FORMAT, EpisodeRecord, Summary

_CHECKPOINT_FORMAT = 1
_CHECKPOINTS_KEPT = 2
_LOGS = ("metrics.jsonl", "episodes.jsonl")
_OURS = (*_LOGS, "adapter", "checkpoints", "model", "report.html", "summary.json", "versions.json")
_FREE_TO_CHANGE = (  # none changes the result
    *("audit", "logger", "train.save_every", "gpu_tier.checkpointing"),
    *("gpu_tier.cache_tokens", "gpu_tier.micro_batch_tokens", "gpu_tier.memory_gb"),
)
_ELSEWHERE = "Choose another hydra.run.dir"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def tier(self) -> str | None:
        """The gpu_tier with which a run here began."""
        stored = self.path / "config.yaml"
        name = stored.exists() and OmegaConf.select(OmegaConf.load(stored), "gpu_tier.name")
        return name if name and name != "auto" else None

    def earlier_run(self, config: Mapping[str, Any]) -> Summary | None:
        """The summary of this same run, if it was begun before. Another's files are refused."""
        if not (self.path / "config.yaml").exists():
            if taken := [name for name in _OURS if (self.path / name).exists()]:
                raise UsageError(f"{self.path} already has {taken[0]}, but no run. {_ELSEWHERE}.")
            return None
        summary = None
        if (self.path / "summary.json").exists():
            stored = json.loads((self.path / "summary.json").read_bytes())
            _require_format(self.path, stored["format"], FORMAT)
            summary = Summary.model_validate(stored)
        before = dict(_flatten(OmegaConf.to_container(OmegaConf.load(self.path / "config.yaml"))))
        now = dict(_flatten(config))
        changes = [
            f"{key} was {before.get(key, 'unset')}, is {now.get(key, 'unset')}"
            for key in before | now
            if before.get(key) != now.get(key) and not key.startswith(_FREE_TO_CHANGE)
        ]
        # The stages repeat other settings, which are the clearer ones to name.
        changes = [each for each in changes if not each.startswith("stages")] or changes
        if changes:
            raise UsageError(
                f"{self.path} holds a run with other settings ({'; '.join(changes[:5])}). "
                f"{_ELSEWHERE}, or restore them to resume."
            )
        return summary

    @contextmanager
    def claim(self, config: Mapping[str, Any]) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock", blocking=False).acquire()
        except Timeout as error:
            raise UsageError(f"Another process is using {self.path}. {_ELSEWHERE}.") from error
        with lock:
            self.earlier_run(config)
            self.write("config.yaml", OmegaConf.to_yaml(dict(config)))
            self._write_versions()
            yield

    def _write_versions(self) -> None:
        packages = dict(sorted((each.name, each.version) for each in distributions()))
        versions = json.dumps({"python": platform.python_version()} | packages, indent=2)
        first = self.path / "versions.json"
        if not first.exists():
            self.write(first.name, versions)
        elif first.read_text(encoding="utf-8") != versions:
            self.write("versions.resumed.json", versions)

    def write(self, name: str, text: str) -> None:
        with self._replacing(name) as file:
            file.write(text.encode())

    def write_summary(self, summary: Summary) -> None:
        self.write("summary.json", summary.model_dump_json(indent=2))

    def add_metrics(self, row: Mapping[str, float]) -> None:
        self._append("metrics.jsonl", [json.dumps(row, allow_nan=False)])

    def add_episodes(self, episodes: Iterable[EpisodeRecord]) -> None:
        self._append("episodes.jsonl", [episode.model_dump_json() for episode in episodes])

    def metrics(self) -> list[dict[str, float]]:
        return [json.loads(line) for line in self._lines("metrics.jsonl")]

    def episodes(self) -> list[EpisodeRecord]:
        return [EpisodeRecord.model_validate_json(line) for line in self._lines("episodes.jsonl")]

    def save_checkpoint(self, step: int, state: Mapping[str, Any]) -> None:
        import torch

        (self.path / "checkpoints").mkdir(exist_ok=True)
        sizes = {name: (self.path / name).stat().st_size for name in _LOGS}
        with self._replacing(f"checkpoints/step_{step:08d}.pt") as file:
            torch.save({"format": _CHECKPOINT_FORMAT, "state": state, "logs": sizes}, file)
        for old in self._checkpoints()[:-_CHECKPOINTS_KEPT]:
            old.unlink()

    def rewind(self) -> dict[str, Any] | None:
        """Cut the logs back to the last checkpoint, or to nothing, and return its state."""
        checkpoint: dict[str, Any] = {"state": None, "logs": dict.fromkeys(_LOGS, 0)}
        if saved := self._checkpoints():
            import torch

            checkpoint = torch.load(saved[-1], map_location="cpu", weights_only=True)
            _require_format(saved[-1], checkpoint["format"], _CHECKPOINT_FORMAT)
        for name, size in checkpoint["logs"].items():
            with (self.path / name).open("ab") as log:
                if log.tell() < size:
                    raise UsageError(f"{self.path / name} has lost lines. {_ELSEWHERE}.")
                log.truncate(size)
        state: dict[str, Any] | None = checkpoint["state"]
        return state

    def _checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/step_*.pt"))

    def _append(self, name: str, lines: Iterable[str]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as log:
            log.writelines(f"{line}\n" for line in lines)

    def _lines(self, name: str) -> list[bytes]:
        return (self.path / name).read_bytes().splitlines()

    @contextmanager
    def _replacing(self, name: str) -> Iterator[IO[bytes]]:
        """A reader sees the old file or the new one, never a part."""
        partial = self.path / f"{name}.partial"
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path / name)


def _flatten(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _require_format(path: Path, found: int, known: int) -> None:
    if found > known:
        raise UsageError(f"{path} has format {found}, from a later release. Upgrade Scrimmage.")
