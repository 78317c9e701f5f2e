"""Writing checkpoints, and finding the last sound one."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from scrimmage.runtime.console import warn
from scrimmage.store.files import replacing, require_format
from scrimmage.store.migrations import migrate_checkpoint
from scrimmage.store.run_folder import LOGS, RunFolder

_FORMAT = 2
_KEPT = 3


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._path = folder, folder.path / "checkpoints"

    def save(
        self,
        step: int,
        state: Mapping[str, Any],
        log_sizes: Mapping[str, int],
        best_step: int | None,
    ) -> None:
        """Older checkpoints are deleted only once this one is whole."""
        checkpoint = {"format": _FORMAT, "state": state, "logs": log_sizes}
        for name in LOGS:
            with (self._folder.path / name).open("ab") as log:
                os.fsync(log.fileno())
        self._path.mkdir(exist_ok=True)
        try:
            with replacing(self._file(step)) as file:
                torch.save(checkpoint, file)
        except RuntimeError as error:  # torch's own, which hides what interrupted the writing
            raise error.__context__ or error from None
        for old in self._saved()[:-_KEPT]:
            if best_step is None or old != self._file(best_step):
                old.unlink()

    def rewind(self) -> dict[str, Any] | None:
        """Cut the logs back to the last sound checkpoint, or to nothing, and return its state."""
        for path in reversed(self._saved()):
            fault = "is damaged"
            if _is_sound(path):
                checkpoint = _read(path)
                if not (short := self._folder.short_logs(checkpoint["logs"])):
                    self._folder.cut_logs(checkpoint["logs"])
                    return migrate_checkpoint(checkpoint["state"], checkpoint["format"])
                fault = f"is ahead of {short[0]}, which has lost lines"
            aside = path.replace(path.with_suffix(".damaged"))
            warn(f"A checkpoint {fault}, and is set aside as {aside}. Going back before it.")
        self._folder.cut_logs()
        return None

    def newest(self) -> Path | None:
        return max(self._saved(), default=None)

    def has(self, step: int) -> bool:
        return self._file(step).exists()

    def _file(self, step: int) -> Path:
        return self._path / f"step_{step:08d}.pt"

    def _saved(self) -> list[Path]:
        return sorted(self._path.glob("step_*.pt"))


def read_state(path: Path) -> dict[str, Any]:
    """Of a checkpoint that the main process has rewound to."""
    checkpoint = _read(path)
    return migrate_checkpoint(checkpoint["state"], checkpoint["format"])


def _read(path: Path) -> Any:
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    require_format(path, checkpoint["format"], _FORMAT)
    return checkpoint


def _is_sound(path: Path) -> bool:
    """torch writes a checksum for each part of the archive, but does not read them."""
    with path.open("rb") as file:
        try:
            return zipfile.ZipFile(file).testzip() is None
        except Exception:  # damage to a header can raise nearly anything
            return False
