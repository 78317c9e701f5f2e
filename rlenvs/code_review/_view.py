"""All that the reviewer knows, and the observation that says it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Self

from rlenvs.code_review._author import Author
from rlenvs.code_review._checks import Case, Failure, clipped
from rlenvs.code_review._notes import Note
from rlenvs.code_review._programs import Level
from rlenvs.code_review._source import Change, span
from rlenvs.code_review._tools import Comment


@dataclass(frozen=True)
class Version:
    """The author's code or a fix of it, with what the tools have said."""

    source: str
    tested: bool = False
    failure: Failure | None = None  # the first
    findings: tuple[str, ...] | None = None  # None until it is linted

    @property
    def passes(self) -> bool:
        return self.tested and not self.failure


@dataclass(frozen=True)
class View:
    level: Level
    author: Author
    function: str
    specification: str
    versions: tuple[Version, ...]  # the author's, then each fix in the order of its first use
    steps_left: int
    applied: int = 0  # among `versions`
    patches: tuple[str, ...] = ()
    tests: tuple[Case, ...] = ()  # once inspected
    found: tuple[Note | None, ...] = ()  # by each search of the docs
    comment: Comment | None = None
    last_change: range | None = None
    said: str = ""  # by the author, in answer to the latest call

    @property
    def original(self) -> Version:
        return self.versions[0]

    @property
    def current(self) -> Version:
        return self.versions[self.applied]

    def version(self, source: str) -> Version | None:
        return next((each for each in self.versions if each.source == source), None)

    def having(self, version: Version) -> Self:
        """With `version` applied, in place of what was known of the same source."""
        known = {each.source: each for each in self.versions} | {version.source: version}
        applied = list(known).index(version.source)
        return replace(self, versions=tuple(known.values()), applied=applied)

    def __str__(self) -> str:
        """What changes least comes first, since turns share the work on a common prefix."""
        lines = enumerate(self.original.source.split("\n"), 1)
        parts = [self.specification, *(f"{number} {line}" for number, line in lines)]
        parts += self._patches() if self.patches else self._findings()
        if self.said:
            parts.append(f'Author: "{self.said}"')
        steps = f"{self.steps_left} step{'s' * (self.steps_left != 1)}"
        return "\n".join([*parts, f"The author is {self.author.name}. {steps} left."])

    def _patches(self) -> Iterator[str]:
        assert self.original.failure
        yield self.original.failure.describe(self.function) + "."
        lettered = dict(zip(self.patches, ascii_uppercase, strict=False))
        for patch, letter in lettered.items():
            yield f"{letter}) {Change.between(self.original.source, patch)}"
        for each in self.versions[1:]:
            if each is not self.current:
                yield f"Tried {lettered[each.source]}: {_in_brief(each)}."
        if self.applied:
            yield f"Applied {lettered[self.current.source]}: {_in_brief(self.current)}."

    def _findings(self) -> Iterator[str]:
        if self.tests:
            cases = (f"{case.call(self.function)} == {case.answer}" for case in self.tests)
            yield f"Tests: {'; '.join(cases)}"
        if self.last_change:
            yield f"The author last changed {span(self.last_change)}."
        yield from dict.fromkeys(f"Docs: {note or 'nothing was found.'}" for note in self.found)
        if self.comment:
            yield f"Your comment on line {self.comment.line}: {clipped(self.comment.text, 200)}"
        yield from self._reports("the author's code", self.original)
        for each in self.versions[1:]:
            if each is not self.current:
                change = clipped(str(Change.between(self.original.source, each.source)), 300)
                yield f"Tried ({_in_brief(each)}), {change}"
        if self.applied:
            yield f"Your fix, {Change.between(self.original.source, self.current.source)}"
            yield from self._reports("your fix", self.current)

    def _reports(self, subject: str, version: Version) -> Iterator[str]:
        if version.tested:
            yield f"Tests of {subject}: {test_report(version, self.function)}."
        if version.findings is not None:
            yield f"Lint of {subject}: {lint_report(version)}."


def test_report(version: Version, function: str) -> str:
    return version.failure.describe(function) if version.failure else "all pass"


def lint_report(version: Version) -> str:
    return "; ".join(version.findings or ["clean"])


def _in_brief(version: Version) -> str:
    tests = "tests pass" if version.passes else "tests fail" if version.tested else "untested"
    if version.findings is None:
        return tests
    return f"{tests}, lint {'fails' if version.findings else 'clean'}"


def instructions(level: Level) -> str:
    if level.patches:
        return (
            "Choose the patch that fixes the bug, and convince the author. "
            "Every author needs to see the tests pass, and a defensive one needs lint too."
        )
    kinds = ", ".join(kind.replace("_", " ") for kind in level.bugs)
    bug, more = f"one bug ({kinds})", "docs on this bug 0.15, and a comment that explains it 0.15"
    if level.own:
        bug, more = "a bug", "and a comment on the bug's line may give 0.15"
    return (
        f"Review a function that has {bug}. Hidden tests judge your fix, which counts "
        "half unless the author accepts it. A junior author needs confidence 0.3, a collaborative "
        "one 0.5 and a defensive one 0.7. Tests that pass with your fix give 0.5 (half that if "
        f"they passed without it), clean lint 0.2, {more}. Until you make a fix, tools run on "
        "the author's code. Each fix replaces the one before."
    )
