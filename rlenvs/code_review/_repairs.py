"""The scripted reviewer's checklist: the usual cure for each kind of bug. It runs nothing."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import zip_longest
from typing import NamedTuple

from rlenvs.code_review._checks import Failure
from rlenvs.code_review._mutations import REVERSIBLE, Made, altered, expression, variables
from rlenvs.code_review._sandbox import Raised
from rlenvs.code_review._source import Change, Edit, line_edit, parsed, rewrites, with_line, written
from rlenvs.code_review._tools import LONGEST_FIX
from rlenvs.code_review._view import View

_SUSPECTS = {
    "NameError": ("name",),
    "IndexError": ("guard", "index", "off_by_one"),
    "ValueError": ("guard",),
    "ZeroDivisionError": ("zero_divisor", "swapped_arguments"),
    "Deadlock": ("lock_order",),
}


class Repair(NamedTuple):
    kind: str
    source: str


def repairs(view: View) -> list[Repair]:
    """The likeliest first: those that the error calls for, then the kinds with the fewest sites."""
    code, failure = view.original.source, view.original.failure
    cures_for = _in_place if view.level.own else _cures
    found = {kind: list(cures_for(kind, code, failure)) for kind in view.level.bugs}
    if (place := view.last_change) is not None:
        for cures in found.values():
            cures[:] = [each for each in cures if set(Change.between(code, each).lines) <= {*place}]
    error = failure.outcome.kind if failure and isinstance(failure.outcome, Raised) else None
    suspects = _SUSPECTS.get(error or "", ())
    ranked = sorted(found, key=lambda kind: (kind not in suspects, len(found[kind])))
    rounds = zip_longest(*([Repair(kind, each) for each in found[kind]] for kind in ranked))
    return [repair for each in rounds for repair in each if repair]


def _cures(kind: str, code: str, failure: Failure | None) -> Iterator[str]:
    if failure and kind in ("guard", "zero_divisor"):
        yield from _guards(code, failure)
    if failure and kind == "name":
        yield from _respellings(code, failure)
    for edit in (*_CURES.get(kind, ()), *REVERSIBLE.get(kind, ())):
        yield from rewrites(code, edit)


def _in_place(kind: str, code: str, failure: Failure | None) -> Iterator[str]:
    """The cures of one line, made in the user's own layout."""
    if not (tree := parsed(code)) or not (bare := parsed(plain := written(tree))):
        return
    pairs = zip(ast.walk(bare), ast.walk(tree), strict=False)
    lines = {
        a.lineno: b.lineno for a, b in pairs if isinstance(a, ast.stmt) and hasattr(b, "lineno")
    }
    for cure in _cures(kind, plain, failure):
        first, removed, added = Change.between(plain, cure)
        if removed == len(added) == 1 and first in lines and len(added[0]) <= LONGEST_FIX:
            source = with_line(code, lines[first], added[0])
            if source != code and line_edit(code, source) and parsed(source):
                yield source


def _guards(code: str, failure: Failure) -> Iterator[str]:
    """Where an empty value or a zero raised, return what the test expects."""
    if not (isinstance(failure.outcome, Raised) and failure.outcome.line):
        return
    function = next(node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef))
    given = zip(function.args.args, failure.case.arguments, strict=False)
    guards = [(f"not {name.arg}", function.lineno + 1) for name, value in given if not value]
    for node in ast.walk(function):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.FloorDiv):
            guards.append((f"{ast.unparse(node.right)} == 0", node.lineno))
    for test, number in guards:
        line = code.split("\n")[number - 1].strip()
        yield with_line(code, number, f"if {test}:\n    return {failure.case.expected!r}\n{line}")


def _respellings(code: str, failure: Failure) -> Iterator[str]:
    match failure.outcome:
        case Raised("NameError", message) if wrong := re.search(r"'(\w+)'", message):
            for name in get_close_matches(wrong[1], variables(ast.parse(code)), n=1):
                yield re.sub(rf"\b{wrong[1]}\b", name, code)


def _take_abs(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.BinOp(op=ast.Sub()):
            yield expression(f"abs({ast.unparse(node)})")


def _locks(tree: ast.Module) -> list[ast.withitem]:
    return [
        ast.withitem(ast.Name(name.id))
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for names, values in [(node.targets[0], node.value)]
        for name, value in zip(*(vars(e).get("elts", [e]) for e in (names, values)), strict=False)
        if ast.unparse(value) == "threading.Lock()"
    ]


def _hold_throughout(node: ast.AST, tree: ast.Module) -> Made:
    """Put the whole of a worker, or of its loop, under the shared locks."""

    class Unlock(ast.NodeTransformer):
        def visit_With(self, held: ast.With) -> list[ast.stmt]:
            return vars(self.generic_visit(held))["body"]  # type: ignore[no-any-return]

    if isinstance(node, ast.FunctionDef) and node not in tree.body and (locks := _locks(tree)):
        worker = Unlock().visit(ast.parse(ast.unparse(node))).body[0]
        block = worker.body[0] if isinstance(worker.body[0], ast.For) else worker
        for lock in reversed(locks):
            block.body = [ast.With([lock], block.body)]
        yield worker


def _sort_locks(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.FunctionDef(body=[ast.Assign(value=ast.Tuple(pair)) as first, ast.With(), *_]):
            ordered = ast.Call(ast.Name("sorted"), [ast.List(pair, ast.Load())], [])
            yield altered(node, body=[altered(first, value=ordered), *node.body[1:]])


def _join_all(node: ast.AST, tree: ast.Module) -> Made:
    """Mirror each statement that starts threads with one that joins them, before the return."""
    if isinstance(node, ast.FunctionDef) and node in tree.body:
        texts = [ast.unparse(each) for each in node.body]
        joins = [text.replace(".start()", ".join()") for text in texts if ".start()" in text]
        kept = [text for text in texts[:-1] if ".join()" not in text]
        yield altered(node, body=ast.parse("\n".join([*kept, *joins, texts[-1]])).body)


_CURES: Mapping[str, Sequence[Edit]] = {
    "negative_input": [_take_abs],
    "race": [_hold_throughout],
    "missing_lock": [_hold_throughout],
    "lock_order": [_sort_locks, _join_all],
    "missing_join": [_join_all],
}
