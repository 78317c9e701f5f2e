"""The command line: Hydra composes the config, and mistakes become short messages."""

import os
import re
import sys
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from rlenvs import UsageError
from scrimmage._config import build_job, config_keys, settle_tier
from scrimmage._folder import RunFolder

_BAD_PATH = (FileExistsError, NotADirectoryError, PermissionError)


class _AuditError(Exception):
    """The findings have been shown. Unlike an exit, this lets the rest of a sweep go on."""


@hydra.main(config_path="pkg://conf", config_name="config", version_base="1.3")
def _run(config: DictConfig) -> None:
    context = HydraConfig.get()
    folder = Path(context.runtime.output_dir)
    try:
        config = settle_tier(config, context.overrides.task, RunFolder(folder).tier())
        job = build_job(config, context.runtime.choices)
        # Imported late: playing should not wait for the libraries that a report needs.
        if job.settings.mode == "play":
            from scrimmage._play import play

            play(job)
        elif job.settings.mode == "audit":
            from scrimmage._audit import audit

            if not audit(job, folder):
                raise _AuditError
        elif job.settings.mode == "demos":
            from scrimmage._teaching import write_demos

            write_demos(job, folder)
        else:
            from scrimmage._run import run

            run(job, folder)
    finally:
        with suppress(OSError):
            folder.rmdir()  # Hydra makes it even when nothing comes to be written


def main() -> None:
    show_everything = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print its errors and exit by itself
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL's trainers would report their use
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(130)
    except _AuditError:
        sys.exit(1)
    except Exception as error:
        if show_everything or not _is_a_mistake(error):
            raise
        print(f"Error: {_explain(error)}", file=sys.stderr)
        sys.exit(2)


def _is_a_mistake(error: Exception) -> bool:
    """Hydra raises a bare ValueError for a group given a number or null."""
    known = isinstance(error, (UsageError, HydraException, OmegaConfBaseException, *_BAD_PATH))
    return known or str(error).startswith("Config group override")


def _explain(error: Exception) -> str:
    text = str(error).strip()
    if isinstance(error, UsageError):
        return text
    if isinstance(error, _BAD_PATH):
        return f"{text}. If that is the run folder, choose another hydra.run.dir."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group.startswith("reward/presets"):
            return f"The environment '{name}' has no such reward preset. Use reward=default."
        options = [option for option in error.options if option not in ("presets", "by_tier")]
        return f"Unknown {group} '{name}'.{_hint(name, options)} Choose from: {', '.join(options)}."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        key = unknown[1]
        return (
            f"Unknown setting '{key}'.{_hint(key, config_keys())} "
            "--help lists those of the options chosen, and a leading + adds a reward weight."
        )
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}. Add -m to sweep over the values, or write a list as [a,b]."
    return f"{text.splitlines()[0]}\nSettings are given as key=value; --help lists them."


def _hint(name: str, known: list[str]) -> str:
    same_ending = [key for key in known if key.split(".")[-1] == name.split(".")[-1]]
    close = get_close_matches(name, known, n=1, cutoff=0.9) or same_ending
    close = close or get_close_matches(name, known, n=1)
    return f" Did you mean '{close[0]}'?" if close and close[0] != name else ""
