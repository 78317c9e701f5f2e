"""mode=export: a run's weights become a folder that plain transformers loads."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import file_digest, sha256
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Any

from pydantic.dataclasses import dataclass
from yaml import YAMLError

from rlenvs import UsageError
from rlenvs.core.errors import CHECKED
from scrimmage.analysis.scores import by_policy
from scrimmage.commands.export.card import model_card
from scrimmage.commands.export.hub import push, require_pushable
from scrimmage.commands.export.records import FORMAT, MANIFEST, Dtype, Manifest, Trained
from scrimmage.config.instantiate import naming_errors
from scrimmage.report.plots import run_plots
from scrimmage.runtime.console import say
from scrimmage.store.files import require_format, write_text
from scrimmage.store.prompting import Prompting
from scrimmage.store.run_folder import RunFolder


@dataclass(frozen=True, config=CHECKED)
class _Settings:
    run: str | int | None  # a sweep's job may be given by its number
    to: str | int | None
    merge: bool
    dtype: Dtype | None
    push: str | None
    private: bool


def export(node: Mapping[str, Any], _: Path) -> None:
    with naming_errors("export"):
        settings = _Settings(**node)
    run = _trained(settings.run)
    if settings.dtype and not (settings.merge or run.full):
        raise UsageError("export.dtype is for a full model. Add export.merge=true, or drop it.")
    if settings.push is not None:
        require_pushable(settings.push)
    dtype = (settings.dtype or run.half_dtype) if settings.merge or run.full else None
    name = f"model_{dtype}" if dtype else "adapter"
    default = run.path / "export" / (name + f"_step_{run.summary.steps}" * (not run.summary.scores))
    folder = default if settings.to is None else Path(str(settings.to)).expanduser()
    source = _digest(run)
    if _already_exported(folder, source, dtype):
        say(f"{folder} already holds this export.")
    else:
        _write(run, folder, source, dtype)
        say(f"Export: {folder}")
    if settings.push is not None:
        push(folder, settings.push, private=settings.private)


def _trained(name: str | int | None) -> Trained:
    if name is None:
        raise UsageError("mode=export needs a run, as in export.run=outputs/RUN.")
    folder = RunFolder(Path(str(name)).expanduser())
    if not (folder.path / "summary.json").is_file():
        raise UsageError(f"{name} has no summary.json. export.run takes one run's own folder.")
    try:
        folder.summary()  # says how it is damaged, if it is
        summary = folder.summary_so_far()
        if summary is None or not (summary.status == "finished" or summary.steps):
            raise UsageError(
                f"The run in {name} has not finished, or saved a step. The same command resumes it."
            )
        if summary.mode != "train":
            raise UsageError(f"{name} holds a run of mode={summary.mode}, which trained nothing.")
        logs = folder.episodes(), folder.metrics()
        run = Trained(folder.path, summary, folder.config(), folder.launch(), *logs)
    except (KeyError, OSError, TypeError, ValueError, YAMLError) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"The run in {name} is damaged: {reason}") from error
    if not any(run.weights.glob("*.safetensors")):
        raise UsageError(f"The run's trained weights are missing from {run.weights}.")
    return run if summary.status == "finished" else _unevaluated(run)


def _unevaluated(run: Trained) -> Trained:
    """The export is checked on a held-out turn, and any policy's will do for that."""
    verdict = f"These weights are from step {run.summary.steps} of a run that had not finished."
    episode = by_policy(run.episodes)["untrained"][0].model_copy(update={"policy": "trained"})
    return replace(
        run, summary=run.summary.model_copy(update={"verdict": verdict}), episodes=[episode]
    )


def _digest(run: Trained) -> str:
    digest = sha256()
    for path in [run.path / "summary.json", *sorted(run.weights.glob("*.safetensors"))]:
        with path.open("rb") as file:
            digest.update(file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _already_exported(folder: Path, source: str, dtype: Dtype | None) -> bool:
    """The same export is left as it is, with any edits to its card. Nothing is overwritten."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return False
    try:
        found = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        held = "something else"
    else:
        require_format(folder, found.format, FORMAT)
        if (found.source, found.dtype) == (source, dtype):
            _require_complete(folder, found.sizes)
            return True
        held = "an export of another run, an earlier step or another dtype"
    raise UsageError(f"{folder} holds {held}. Choose another export.to, or remove it.")


def _require_complete(folder: Path, sizes: Mapping[str, int]) -> None:
    """Pushing a folder that has lost its weights would remove them from the Hub too."""
    for name, size in sizes.items():
        path = folder / name
        if not path.is_file() or (path.suffix == ".safetensors" and path.stat().st_size != size):
            raise UsageError(
                f"{path} is missing or damaged. Choose another export.to, or remove the folder."
            )


def _write(run: Trained, folder: Path, source: str, dtype: Dtype | None) -> None:
    """Writes to a temporary folder, and renames it only once it is complete and verified."""
    from scrimmage.commands.export.weights import write_weights  # it loads torch

    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make {folder}: {error}. Choose another export.to.") from error
    with TemporaryDirectory(".partial", f"{folder.name}.", folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        (draft / "plots").mkdir(parents=True)
        check = write_weights(run, draft, dtype)
        Prompting.of(run.config).write(draft)
        files = {each.name: each for each in sorted(draft.iterdir()) if each.is_file()}
        files.pop("README.md", None)  # PEFT's, which the card replaces
        sizes = {name: each.stat().st_size for name, each in files.items()}
        manifest = Manifest(source=source, dtype=dtype, check=check, sizes=sizes)
        plots = {}
        for number, (caption, svg) in enumerate(run_plots(run.summary, run.episodes, run.rows, {})):
            plots[caption] = f"plots/{number + 1}.svg"
            write_text(draft / plots[caption], svg)
        for name in ("summary.json", "metrics.jsonl"):
            copyfile(run.path / name, draft / name)
        write_text(draft / "README.md", model_card(run, manifest, plots))
        write_text(draft / MANIFEST, manifest.model_dump_json(indent=2))
        draft.replace(folder)
    say(check.sentence())
