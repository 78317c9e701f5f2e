import sys
from typing import NamedTuple

import pytest

from scrimmage._cli import main
from tests.runs import anywhere


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def launch(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, into tmp_path / `folder`."""

    def run(*arguments, folder="run"):
        flags = [each for each in arguments if each.startswith("-")]
        settings = [f"hydra.run.dir={tmp_path / folder}", *(a for a in arguments if a not in flags)]
        monkeypatch.setattr(sys, "argv", ["launch.py", *flags, *anywhere(settings)])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        return Finished(code, *capsys.readouterr())

    return run


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than these runs do."""
    monkeypatch.setattr("scrimmage._run.render_report", lambda *_: "")
