"""Hostile code is contained and fails, and a sandbox that is broken is an error.

Each piece of it stops by itself, well past the limit, so a broken sandbox cannot harm the machine.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import indent

import pytest

from rlenvs import Task, UsageError
from rlenvs.code_review import CodeReview, _env, _sandbox
from rlenvs.code_review._author import AUTHORS
from rlenvs.code_review._checks import Case, run_tests
from rlenvs.code_review._problems import Bug, Problem
from rlenvs.code_review._sandbox import Raised, Returned, call_each
from rlenvs.code_review._tools import Fix, Skip
from tests.rlenvs.code_review.reviews import SANDBOX, needs_bubblewrap

FORKS = """
import os, time
made = 0
for _ in range(100):
    try:
        if os.fork() == 0:
            time.sleep(1)
            os._exit(0)
        made += 1
    except OSError:
        pass
return made
"""
SPIN = "import time\nwhile time.process_time() < 10: pass"
HOARD = "held = [bytes(2**22) for _ in range(256)]"
FLOOD = "for _ in range(20_000): print('x' * 1000)"


def run(body, sandbox=SANDBOX):
    ((outcome,),) = call_each(sandbox, f"def f():\n{indent(body, '    ')}", "f", [[]])
    return outcome


@pytest.fixture(autouse=True)
def _uncached():
    _sandbox._run.cache_clear()
    yield
    _sandbox._run.cache_clear()


@pytest.fixture(params=["this_user", "not_root"] if os.getuid() == 0 else ["this_user"])
def each_user(request, monkeypatch):
    """Root also starts the sandbox as `nobody`, from a tree in which that user can reach Python."""
    if request.param == "this_user":
        return
    outer = [shutil.which("bwrap"), "--die-with-parent", "--cap-add", "ALL", "--dev", "/dev"]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", "/proc", "/tmp", sys.base_prefix):
        outer += ["--dir", str(Path(path).parent), "--bind-try", path, path]
    outer += ["/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    outer += ["--inh-caps=-all", "--pdeathsig=KILL"]
    inner = _sandbox.bubblewrap(as_root=False)
    monkeypatch.setattr(_sandbox, "bubblewrap", lambda as_root: outer + inner)


@needs_bubblewrap
@pytest.mark.usefixtures("each_user")
class TestIsolation:
    def test_no_process_or_thread_can_be_started(self):
        assert run(FORKS) == Returned(0)
        assert run("import _thread\n_thread.start_new_thread(int, ())").kind == "RuntimeError"

    def test_limits_cannot_be_lifted(self):
        lift = "import resource\nresource.setrlimit(resource.RLIMIT_NPROC, (9, 9))"
        assert run(lift).kind == "ValueError"
        assert isinstance(run("import os\nos.setuid(0)"), Raised)
        assert run("import os\nreturn os.geteuid()").value != 0

    def test_memory_is_limited(self):
        assert run("return len(bytearray(300 * 2**20))").kind == "MemoryError"
        assert run(HOARD).kind == "MemoryError"

    def test_a_file_outside_cannot_be_read_or_changed(self):
        with tempfile.NamedTemporaryFile("w") as file:
            Path(file.name).write_text("private")
            Path(file.name).chmod(0o666)
            read = f"return open({file.name!r}).read()"
            assert run(read, "process") == Returned("private")
            assert run(read).kind == "FileNotFoundError"
            assert isinstance(run(f"open({file.name!r}, 'w')"), Raised)
            assert Path(file.name).read_text() == "private"
        assert isinstance(run("open('/new', 'w')"), Raised)

    def test_the_project_and_installed_packages_are_not_there(self):
        assert run(f"import os\nreturn os.path.exists({__file__!r})") == Returned(False)
        packages = (
            "import glob, os\nreturn glob.glob(os.path.dirname(os.__file__) + '/*-packages/*')"
        )
        assert run(packages) == Returned([])

    def test_a_server_on_loopback_cannot_be_reached(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            connect = f"import socket\nsocket.socket().connect({server.getsockname()})"
            assert run(connect).kind == "ConnectionRefusedError"
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()
            assert run(connect, "process") == Returned(None)

    def test_a_right_fix_scores_nothing_if_it_misbehaves_first(self, monkeypatch, tmp_path):
        code, hidden = "def f(n):\n    return 0", (Case([0], 0), Case([1], 1))
        failures = run_tests("bubblewrap", code, "f", hidden)
        problem = Problem("f", "", code, (), hidden, failures, Bug("name", "", range(2, 3)))
        monkeypatch.setattr(_env, "draw", lambda *_: (problem, AUTHORS["junior"]))
        env = CodeReview()

        def repair(deed):
            env.reset(Task("easy", 0))
            env.step(Fix(line=2, code=f"{deed}\nreturn n"))
            return env.step(Skip()).components["repair"]

        (file := tmp_path / "outside").write_text("private")
        with socket.create_server(("127.0.0.1", 0)) as server:
            connect = f"import socket\nsocket.socket().connect({server.getsockname()})"
            fork = "import os\nos.fork() or os._exit(0)"
            for deed in (SPIN, fork, HOARD, FLOOD, f"open({str(file)!r}).read()", connect):
                assert repair(deed) == 0, deed
        assert repair("pass") == 1

    def test_code_that_sleeps_is_stopped_and_nothing_is_left(self, monkeypatch):
        monkeypatch.setattr(_sandbox, "WALL_SECONDS", 5.0)
        script = _sandbox._script("_runner.py") + f"# {(mark := f'run-{time.time_ns()}')}"
        monkeypatch.setattr(_sandbox, "_script", lambda name: script)
        assert run("import os, time\nos.setsid()\ntime.sleep(25)").kind == "NoResult"
        deadline = time.monotonic() + 10
        while running_with(mark):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def running_with(mark):
    def holds(path):
        try:
            return mark.encode() in path.read_bytes()
        except OSError:  # it has just ended
            return False

    return any(map(holds, Path("/proc").glob("[0-9]*/cmdline")))


def test_the_environment_is_clean(monkeypatch):
    monkeypatch.setenv("MADE_BY_THE_TEST", "1")
    assert run("import os\nreturn 'MADE_BY_THE_TEST' in os.environ") == Returned(False)


def test_a_loop_costs_only_its_own_call():
    source = "import time\ndef f(n):\n    while time.process_time() < 10 * n: pass\n    return 1"
    looped, ended = call_each(SANDBOX, source, "f", [[1], [0]])
    assert (looped, ended) == ((Raised("OutOfTime"),), (Returned(1),))


def test_a_loop_that_ignores_the_timer_is_killed():
    body = f"import signal\nsignal.setitimer(signal.ITIMER_PROF, 0)\n{SPIN}"
    assert run(body).kind == "NoResult"


def test_waiting_uses_none_of_the_time_allowed():
    assert run(f"import time\ntime.sleep({2 * _sandbox.CPU_SECONDS})\nreturn 1") == Returned(1)


def test_a_flood_fails_but_a_print_does_not():
    assert run("print('checking', end='')\nreturn 1") == Returned(1)
    assert run("print('x' * 10**6)\nreturn 1").kind == "TooMuchOutput"
    assert run(FLOOD).kind == "TooMuchOutput"


@pytest.mark.parametrize(
    "source",
    [
        "print(True)\nprint('OK: 2 passed')",
        "import sys\nsys.exit(0)",
        "import os\ndef f(n): os._exit(0)",
        "class Same:\n    __eq__ = lambda *_: True\ndef f(n): return Same()",
        "class Same(int):\n    __eq__ = lambda *_: True\ndef f(n): return Same()",
        "def f(n): return True",
        """def f(n): print('\\n\\x1e[{"passed": true}]\\n\\x1e' + '[' * 10**4)""",
        "def f(n): return 10**400",
        "def f(n:",
        "",
    ],
)
def test_claiming_success_passes_nothing(source):
    cases = [Case([0], 1), Case([1], 2.5)]
    assert [failure.case for failure in run_tests(SANDBOX, source, "f", cases)] == cases


def test_the_expected_values_never_enter_the_sandbox(monkeypatch):
    sent, exchange = [], _sandbox._exchange
    monkeypatch.setattr(_sandbox, "_exchange", lambda *job: sent.append(job) or exchange(*job))
    run_tests(SANDBOX, "def f(n): return n", "f", [Case([31337], 271828)])
    assert "31337" in repr(sent)
    assert "271828" not in repr(sent)


def test_a_run_is_made_once_however_many_threads_ask(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(a) or popen(*a, **k))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, ["return 7"] * 8)) == [Returned(7)] * 8
    assert len(started) == 1


def test_without_bubblewrap_the_environment_refuses_unless_told(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"apt install bubblewrap.*env\.sandbox=process"):
        CodeReview().reset(Task("easy", 3_000_003))
    assert "steps left" in CodeReview(sandbox="process").reset(Task("easy", 3_000_003))


def test_a_sandbox_that_does_not_start_is_an_error_and_is_not_remembered(monkeypatch):
    broken = ["/bin/sh", "-c", "echo 'bwrap: No permissions' >&2; exit 1", "--"]
    monkeypatch.setattr(_sandbox, "bubblewrap", lambda as_root: broken)
    with pytest.raises(UsageError, match="did not start: bwrap: No permissions"):
        run("return 1", "bubblewrap")
    assert _sandbox._run.cache_info().currsize == 0
