"""The real tools: tests, judged out here from what the code returned, and ruff."""

import json
import math
import reprlib
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from ruff import find_ruff_bin  # type: ignore[import-untyped]

from rlenvs.code_review._sandbox import CPU_SECONDS, Raised, Returned, Sandbox, call_each

_TOLERANCE = 1e-9
_LONGEST_VALUE = 300  # characters of a test that are shown
_MOST_FINDINGS = 3
_LINT_RULES = "F,B,PLE"  # likely mistakes, and nothing about style

_BRIEF = reprlib.Repr()
_BRIEF.maxlist = _BRIEF.maxdict = 12
_BRIEF.maxlevel, _BRIEF.maxstring = 3, 60


class Case(NamedTuple):
    """The arguments and the answer are plain data, as JSON holds it."""

    arguments: Sequence[object]
    expected: object
    tolerance: float = _TOLERANCE  # absolute
    seconds: float = CPU_SECONDS

    def accepts(self, outcome: Returned | Raised) -> bool:
        return isinstance(outcome, Returned) and same(outcome.value, self.expected, self.tolerance)

    def call(self, function: str) -> str:
        return f"{function}({clipped(', '.join(map(repr, self.arguments)), _LONGEST_VALUE)})"

    @property
    def answer(self) -> str:
        return clipped(repr(self.expected), _LONGEST_VALUE)


class Failure(NamedTuple):
    case: Case
    outcome: Returned | Raised  # the first that is wrong
    share: float = 1.0  # of the interleavings, where there are threads

    def describe(self, function: str) -> str:
        if isinstance(self.outcome, Returned):
            got = f"gave {clipped(_BRIEF.repr(self.outcome.value))}"
        else:
            kind, message, line = self.outcome
            details = f" on line {line}" * bool(line) + f" ({message})" * bool(message)
            got = f"raised {clipped(kind + details)}"
        return f"{self.case.call(function)} should give {self.case.answer} but {got}"


def run_tests(
    sandbox: Sandbox, source: str, function: str, cases: Sequence[Case]
) -> tuple[Failure, ...]:
    """The cases that fail. With threads, a case must pass under every interleaving."""
    seconds = max((case.seconds for case in cases), default=CPU_SECONDS)
    results = call_each(sandbox, source, function, [case.arguments for case in cases], seconds)
    failures = []
    for case, outcomes in zip(cases, results, strict=True):
        if wrong := [each for each in outcomes if not case.accepts(each)]:
            failures.append(Failure(case, wrong[0], len(wrong) / len(outcomes)))
    return tuple(failures)


def same(got: object, expected: object, tolerance: float = _TOLERANCE) -> bool:
    """As `==`, but floats need only be close, and True is not 1."""
    alike = partial(same, tolerance=tolerance)
    match got, expected:
        case (bool(), _) | (_, bool()):
            return got is expected
        case (float() as a, int() | float() as b) | (int() as a, float() as b):
            with suppress(OverflowError):
                close = math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=tolerance)
                return close or (math.isnan(a) and math.isnan(b))
        case list(items), list(wanted):
            return len(items) == len(wanted) and all(map(alike, items, wanted))
        case dict(found), dict(sought):
            return found.keys() == sought.keys() and all(alike(found[k], sought[k]) for k in sought)
    return got == expected


@lru_cache(maxsize=16384)
def lint(source: str) -> tuple[str, ...]:
    """Ruff's first findings. It only reads the code, so it needs no sandbox."""
    options = ["--isolated", "--no-cache", "--ignore-noqa", "--exit-zero", "--output-format=json"]
    rules = [f"--select={_LINT_RULES}", "--ignore=B905", "--target-version=py311"]
    report = subprocess.run(
        [find_ruff_bin(), "check", *options, *rules, "-"],
        input=source.encode(errors="replace"),
        capture_output=True,
        check=True,
        env={},
    )
    return tuple(
        clipped(f"line {found['location']['row']}: {found['code']} {found['message']}")
        for found in json.loads(report.stdout)[:_MOST_FINDINGS]
    )


def clipped(text: str, longest: int = 100) -> str:
    """One short line, whatever the code under test put in it."""
    line = "".join(each if each.isprintable() else " " for each in text[: longest + 1])
    return line if len(line) <= longest else line[:longest] + "…"
