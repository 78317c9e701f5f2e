"""The ways of putting a bug into a program."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import TypeVar

from rlenvs.code_review._source import Edit

Node = TypeVar("Node", bound=ast.AST)
Made = Iterator[ast.AST | list[ast.stmt]]

_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
_ROUNDINGS = ("round", "math.floor", "math.ceil")


def altered(node: Node, **fields: object) -> Node:
    twin = copy(node)
    vars(twin).update(fields)
    return twin


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def variables(tree: ast.AST) -> list[str]:
    names = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return sorted(names - {"_"})


def _exchanging(*pairs: tuple[type[ast.AST], type[ast.AST]]) -> Edit:
    """An edit that turns either operator of a pair into the other."""

    def edit(node: ast.AST, tree: ast.Module) -> Made:
        for pair in pairs:
            if isinstance(node, pair):
                yield pair[isinstance(node, pair[0])]()

    return edit


def _other_variable(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.Name(name, ast.Load()) if name in (names := variables(tree)):
            # Appending to another list could make a loop over that one endless.
            if not any(_appends_to(node, each) for each in ast.walk(tree)):
                yield from map(ast.Name, names)


def _appends_to(name: ast.AST, node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.value is name and node.attr == "append"


def _misspelling(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.Name(name, ast.Load()) if len(name) > 3 and name in variables(tree):
            yield ast.Name(name[:-1] if name.endswith("s") else name[:-2] + name[-1] + name[-2])


def _other_index(node: ast.AST, tree: ast.Module) -> Made:
    if isinstance(node, ast.Subscript) and ast.unparse(node.slice).lstrip("-").isdigit():
        index = ast.literal_eval(node.slice)
        for other in (index - 1, index + 1):
            yield altered(node, slice=ast.Constant(other))


def _other_default(node: ast.AST, tree: ast.Module) -> Made:
    """Of a parameter or of `get`, or the value that a variable starts from."""

    def nudged(value: ast.expr) -> list[ast.expr]:
        match value:
            case ast.Constant(int(number)):
                return [ast.Constant(other) for other in (number - 1, number + 1) if other >= 0]
        return []

    match node:
        case ast.arguments(defaults=defaults):
            for at, default in enumerate(defaults):
                for other in nudged(default):
                    yield altered(node, defaults=[*defaults[:at], other, *defaults[at + 1 :]])
        case ast.Call(ast.Attribute(attr="get"), [key, default]):
            yield from (altered(node, args=[key, other]) for other in nudged(default))
        case ast.Assign(value=start):
            yield from (altered(node, value=other) for other in nudged(start))


def _drop_one(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.BinOp(rest, ast.Add() | ast.Sub(), ast.Constant(1)):
            yield rest


def _add_one(node: ast.AST, tree: ast.Module) -> Made:
    def shifted(value: ast.expr | None) -> list[ast.expr]:
        if value is None or isinstance(value, ast.Constant) or any(_drop_one(value, tree)):
            return []
        return [ast.BinOp(value, sign, ast.Constant(1)) for sign in (ast.Add(), ast.Sub())]

    match node:
        case ast.Call(ast.Name("range"), [*before, stop]) if len(before) < 2:
            yield from (altered(node, args=[*before, other]) for other in shifted(stop))
        case ast.Slice():
            for end, value in ast.iter_fields(node):
                yield from (altered(node, **{end: other}) for other in shifted(value))
        case ast.Assign(value=ast.BinOp() as value) | ast.Return(ast.BinOp() as value):
            yield from (altered(node, value=other) for other in shifted(value))


def _other_extreme(node: ast.AST, tree: ast.Module) -> Made:
    if isinstance(node, ast.Name) and node.id in ("min", "max"):
        yield ast.Name("max" if node.id == "min" else "min")


def _swap(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.FloorDiv() | ast.Mod() | ast.Add(), right):
            yield altered(node, left=right, right=left)
        case ast.Call(args=[first, second]):
            yield altered(node, args=[second, first])
        case ast.Return(ast.List([first, second])):
            yield ast.Return(ast.List([second, first], ast.Load()))


def _other_rounding(node: ast.AST, tree: ast.Module) -> Made:
    if isinstance(node, ast.Call) and ast.unparse(node.func) in (*_ROUNDINGS, "int"):
        has_math = any(isinstance(each, ast.Import) for each in tree.body)
        for name in _ROUNDINGS if has_math else ("round", "int"):
            yield altered(node, func=expression(name))


def _dropping_guards(*, before_division: bool) -> Edit:
    def edit(node: ast.AST, tree: ast.Module) -> Made:
        divides = any(isinstance(each, _DIVISIONS) for each in ast.walk(tree))
        match node:
            case ast.If(_, [ast.Return() | ast.Continue()], []) if divides == before_division:
                yield []

    return edit


def _drop_abs(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.Call(ast.Name("abs"), [value]):
            yield value


def _drop_lock(node: ast.AST, tree: ast.Module) -> Made:
    if isinstance(node, ast.With):
        body = node.body
        while isinstance(body[0], ast.With):
            body = body[0].body
        yield body


def _private_lock(node: ast.AST, tree: ast.Module) -> Made:
    if isinstance(node, ast.withitem):
        yield ast.withitem(expression("threading.Lock()"))


def _narrow_lock(node: ast.AST, tree: ast.Module) -> Made:
    """The lock is still taken, but no longer covers both the look and the act."""
    match node:
        case ast.With(body=[ast.If(orelse=[]) as check]):
            yield altered(check, body=[altered(node, body=check.body)])
        case ast.With(body=[ast.If() as check]):
            branches = {end: [altered(node, body=vars(check)[end])] for end in ("body", "orelse")}
            yield altered(check, **branches)
        case ast.With(body=[first, *rest]) if rest:
            yield [first, altered(node, body=rest)]
            yield [altered(node, body=[first]), *rest]
            yield [altered(node, body=[first]), altered(node, body=rest)]


def _reverse_locks(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.With(outer, [ast.With(inner) as nested]):
            yield altered(node, items=inner, body=[altered(nested, items=outer)])


def _unsort_locks(node: ast.AST, tree: ast.Module) -> Made:
    match node:
        case ast.Assign([ast.Tuple()], ast.Call(ast.Name("sorted"), [ast.List(pair)])):
            yield altered(node, value=ast.Tuple(pair, ast.Load()))


def _join_under_lock(node: ast.AST, tree: ast.Module) -> Made:
    if _joins(node, tree) and isinstance(node, ast.stmt) and "lock" in variables(tree):
        yield ast.With([ast.withitem(ast.Name("lock"))], [node])


def _joins(node: ast.AST, tree: ast.Module) -> bool:
    """Whether this is a statement of the outermost function that waits for threads."""
    return node in vars(tree.body[-1])["body"] and ast.unparse(node).endswith(".join()")


def _drop_join(node: ast.AST, tree: ast.Module) -> Made:
    if _joins(node, tree):
        yield []
        if isinstance(node, ast.For):
            for some in ("[:1]", "[1:]", "[:-1]"):
                yield altered(node, iter=expression(ast.unparse(node.iter) + some))


# Each of these can be undone by another of its kind, so a bug and its fix look alike.
REVERSIBLE: Mapping[str, Sequence[Edit]] = {
    "name": [_other_variable],
    "index": [_other_index],
    "default": [_other_default],
    "off_by_one": [_exchanging((ast.Lt, ast.LtE), (ast.Gt, ast.GtE)), _drop_one, _add_one],
    "sign": [
        _exchanging((ast.Add, ast.Sub), (ast.Lt, ast.Gt), (ast.LtE, ast.GtE)),
        _other_extreme,
    ],
    "swapped_arguments": [_swap],
    "division": [
        _exchanging((ast.Div, ast.FloorDiv), (ast.FloorDiv, ast.Mod), (ast.Div, ast.Mult))
    ],
    "rounding": [_other_rounding],
    "lock_order": [_reverse_locks],
}
# These lose something, which a fix has to supply.
DESTRUCTIVE: Mapping[str, Sequence[Edit]] = {
    "guard": [_dropping_guards(before_division=False)],
    "name": [_misspelling],
    "zero_divisor": [_dropping_guards(before_division=True)],
    "negative_input": [_drop_abs],
    "race": [_narrow_lock],
    "missing_lock": [_drop_lock, _private_lock],
    "lock_order": [_unsort_locks, _join_under_lock],
    "missing_join": [_drop_join],
}
