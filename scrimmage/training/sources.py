"""What a run reads beside its settings and data: the user's own code, and other models.

A change is warned of and not refused, since a run must resume after a bug in that code is fixed.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from rlenvs import UsageError
from scrimmage.config.job import Job
from scrimmage.store.run_folder import ELSEWHERE, SOURCES, RunFolder

_OURS = ("algos", "conf", "launch", "rlenvs", "scrimmage", "sweeps")


class _Sources(BaseModel):
    format: int = 1
    digests: dict[str, str]  # by "module NAME" or "model NAME"


def record_sources(job: Job, folder: RunFolder) -> None:
    folder.write(SOURCES, _Sources(digests=_digests(job)).model_dump_json(indent=2))


def changed_sources(job: Job, folder: RunFolder) -> list[str]:
    """A warning for each. Release 0.1.0 recorded none."""
    try:
        stored = _Sources.model_validate_json((folder.path / SOURCES).read_bytes()).digests
    except (OSError, ValueError):
        return []
    return [
        f"The {name} has changed since this run began, so some or all of the results come from "
        f"its earlier version. {ELSEWHERE} to start again."
        for name, digest in _digests(job).items()
        if stored.get(name, digest) != digest
    ]


def unfinished_sources(job: Job) -> Iterator[str]:
    """A run saves its weights as it goes, so they load as well before its end as after."""
    for name in _models(job):
        path = Path(name).expanduser().resolve()
        origin = None
        with suppress(UsageError):  # a later release's folder, whose weights may still load
            origin = RunFolder(path.parent).summary_so_far() if path.is_dir() else None
        if origin and origin.status != "finished":
            yield (
                f"{name} is from a run that had not finished ({origin.status}), so it may not "
                "hold that run's final weights."
            )


def _models(job: Job) -> list[str]:
    return [name for name in (job.model.name, job.model.adapter) if name] if job.model else []


def _digests(job: Job) -> dict[str, str]:
    revisions = {f"model {name}": _cached_revision(name) for name in _models(job)}
    return dict(_own_modules()) | {name: each for name, each in revisions.items() if each}


def _own_modules() -> Iterator[tuple[str, str]]:
    """Those imported so far, but for installed packages, which versions.json covers."""
    folders = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    installed = tuple(f"{each}{os.sep}" for each in folders)
    for name, module in sorted(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # getattr would wake a lazy module
        if not isinstance(file, str) or file.startswith(installed):
            continue
        name = Path(file).stem if name in ("__main__", "__mp_main__") else name
        if name.partition(".")[0] not in _OURS:
            with suppress(OSError):
                yield f"module {name}", sha256(Path(file).read_bytes()).hexdigest()[:12]


def _cached_revision(name: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # a path, whose contents the config has a digest of
        for file in ("config.json", "adapter_config.json"):
            if isinstance(found := try_to_load_from_cache(name, file), str):
                return Path(found).parent.name
    return None
