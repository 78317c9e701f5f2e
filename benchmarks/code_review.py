"""Code review's uncached test runs a second, one at a time, each in a new sandbox.

python benchmarks/code_review.py [bubblewrap|process]
"""

import os
import sys
from collections.abc import Callable, Sequence
from time import perf_counter

from rlenvs.code_review._checks import lint, run_tests
from rlenvs.code_review._programs import Program, family
from rlenvs.code_review._sandbox import Sandbox


def cpu_seconds() -> float:
    """Of this process and its children."""
    return sum(os.times()[:4])


def measure(name: str, check: Callable[[Program], object], programs: Sequence[Program]) -> None:
    began, used = perf_counter(), cpu_seconds()
    for program in programs:
        if check(program):
            sys.exit(f"{program.name} should have passed.")
    rate, each = len(programs) / (perf_counter() - began), (cpu_seconds() - used) / len(programs)
    print(f"{name:20} {len(programs):4} {rate:7.1f} {1000 * each:7.0f}")


def main() -> None:
    sandbox: Sandbox = "process" if sys.argv[1:] == ["process"] else "bubblewrap"
    plain, threaded = family("general") + family("numeric"), family("threads")

    def test(program: Program) -> object:
        return run_tests(sandbox, program.source, program.name, program.cases)

    print(f"{'':20} runs  runs/s  CPU ms")
    measure("tests", test, plain)
    measure("tests with threads", test, threaded)
    measure("ruff", lambda program: lint(program.source), plain)


if __name__ == "__main__":
    main()
