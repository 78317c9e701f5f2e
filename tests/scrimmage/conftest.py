import sys
from typing import NamedTuple

import pytest

from scrimmage._cli import main


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def launch(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, into tmp_path / `folder`."""

    def run(*arguments, folder="run"):
        monkeypatch.setattr(
            sys, "argv", ["launch.py", f"hydra.run.dir={tmp_path / folder}", *arguments]
        )
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        return Finished(code, *capsys.readouterr())

    return run
