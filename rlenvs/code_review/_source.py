"""Changing source code: by syntax, by line, and telling what changed."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import takewhile
from textwrap import dedent, indent
from typing import NamedTuple

# Given a node and its program, yields what could stand in its place; a list replaces a statement.
Edit = Callable[[ast.AST, ast.Module], Iterator[ast.AST | list[ast.stmt]]]


class Change(NamedTuple):
    """`removed` lines from number `first` on give way to `added`."""

    first: int
    removed: int
    added: tuple[str, ...]

    @classmethod
    def between(cls, before: str, after: str) -> "Change":
        old, new = before.split("\n"), after.split("\n")
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        return cls(head + 1, len(old) - head - tail, tuple(new[head : len(new) - tail]))

    @property
    def lines(self) -> range:
        """The old lines that it touches: for an insertion, those on either side."""
        if self.removed:
            return range(self.first, self.first + self.removed)
        return range(self.first - 1, self.first + 1)

    def __str__(self) -> str:
        last = self.first + self.removed - 1
        if not self.added:
            return f"delete {span(range(self.first, last + 1))}" if self.removed else "no change"
        if self.removed == len(self.added) == 1:
            return f"line {self.first}: {self.added[0].strip()}"
        where = span(self.lines) if self.removed else f"insert after line {last}"
        return "\n".join([f"{where}:", *(f"+ {line}" for line in self.added)])


def _shared(old: list[str], new: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))


def span(lines: range) -> str:
    return f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]}-{lines[-1]}"


def with_line(source: str, number: int, code: str) -> str:
    """`code` takes the place and the indentation of a line. It may be several lines, or none."""
    lines = source.split("\n")
    margin = lines[number - 1].removesuffix(lines[number - 1].lstrip())
    lines[number - 1 : number] = [indent(line, margin) for line in tidy(code)]
    return "\n".join(lines)


def line_edit(before: str, after: str) -> tuple[int, str] | None:
    """What `with_line` needs to make one of the other, if it can."""
    change = Change.between(before, after)
    if change.removed > 1 or change.first > before.count("\n") + 1:
        return None
    # An insertion takes the line that follows it along.
    added = after.split("\n")[change.first - 1 : change.first + len(change.added) - change.removed]
    margin = len(added[0]) - len(added[0].lstrip()) if added else 0
    text = "\n".join(line[margin:] for line in added)
    return (change.first, text) if with_line(before, change.first, text) == after else None


def with_function(source: str, code: str, function: str) -> str:
    """`code` takes the place of `function`. Imports and helpers stay, unless it has its own."""
    new = "\n".join(tidy(code))
    replaced, parts = _defined(new) | {function}, _parts(source)
    at = next((at for at, part in enumerate(parts) if function in _defined(part)), len(parts))
    before, after = (
        [
            each
            for each in side
            if not _defined(each) & replaced and f"\n{each}\n" not in f"\n{new}\n"
        ]
        for side in (parts[:at], parts[at:])
    )
    return "\n".join(filter(None, [*before, new, *after]))


def changed_parts(before: str, after: str, function: str) -> str:
    """The least that `with_function` needs to make one of the other."""
    old = _parts(before)
    return "\n".join(
        each for each in _parts(after) if each not in old or function in _defined(each)
    )


def _parts(source: str) -> list[str]:
    """The top-level statements or, where the syntax is wrong, the unindented blocks."""
    if not (tree := parsed(source)):
        return re.split(r"\n+(?=[^\s)\]}#])", source)
    lines = source.split("\n")
    spans = dict.fromkeys(
        (min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))), node.end_lineno)
        for node in tree.body
    )
    return ["\n".join(lines[first - 1 : last]) for first, last in spans]


def _defined(code: str) -> set[str]:
    """By pattern, since a reviewer's code need not parse."""
    found = re.findall(r"^(?:(?:def|class) +(\w+)|(\w+) *(?::[^=\n]*)?=(?!=))", code, re.MULTILINE)
    return set(map("".join, found))


def parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def tidy(code: str) -> list[str]:
    """Models often keep the Markdown fence, even inside a string."""
    lines = code.replace("\r\n", "\n").split("\n")
    text = dedent("\n".join(line for line in lines if not line.lstrip().startswith("```")))
    return text.strip("\n").split("\n") if text.strip() else []


def written(tree: ast.AST) -> str:
    text = ast.unparse(ast.fix_missing_locations(tree))
    return "\n".join(filter(None, text.split("\n")))


@lru_cache(maxsize=16384)
def rewrites(source: str, edit: Edit) -> tuple[str, ...]:
    """Every other program that one use of `edit` makes."""
    tree, made = ast.parse(source), []
    for parent in list(ast.walk(tree)):
        for field, held in ast.iter_fields(parent):
            nodes = held if isinstance(held, list) else [held]
            for at, node in enumerate(nodes):
                for new in edit(node, tree) if isinstance(node, ast.AST) else ():
                    others = new if isinstance(new, list) else [new]
                    changed = [*nodes[:at], *others, *nodes[at + 1 :]]
                    setattr(parent, field, changed if isinstance(held, list) else new)
                    made.append(written(tree))
                    setattr(parent, field, held)
    return tuple(each for each in dict.fromkeys(made) if each != source)
