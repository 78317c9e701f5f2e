"""Sokoban in the small form of RAGEN: Wang et al. 2025, https://arxiv.org/abs/2504.20073

The room is 6 by 6 with walls around it, and has one box.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import product
from random import Random
from typing import NamedTuple, Self

from pydantic import PositiveInt, validate_call

from rlenvs.core.actions import Option
from rlenvs.core.env import Components, Env, Policy, Step, Task
from rlenvs.core.errors import CHECKED
from rlenvs.suites.moves import Move, turn_limit_for
from rlenvs.suites.splits import split_by_content

_Cell = tuple[int, int]  # row and column, within the outer walls
_SIDE = 4
_CELLS = [(row, column) for row in range(_SIDE) for column in range(_SIDE)]
_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
# With these a solution averages about four moves, as on RAGEN's generator.
_WALL_CHANCE = 0.4
_LONGEST_SOLUTION = 7


class _Room(NamedTuple):
    floor: frozenset[_Cell]
    target: _Cell
    box: _Cell
    player: _Cell

    def after(self, move: str) -> "_Room":
        player = _beside(self.player, move)
        box = _beside(player, move) if player == self.box else self.box
        return self._replace(box=box, player=player) if {player, box} <= self.floor else self

    def solution(self) -> tuple[str, ...] | None:
        """A shortest one, by breadth-first search."""
        paths, queue = {self: tuple[str, ...]()}, deque([self])
        while queue:
            room = queue.popleft()
            if room.box == room.target:
                return paths[room]
            for move in _MOVES:
                if (following := room.after(move)) not in paths:
                    paths[following] = (*paths[room], move)
                    queue.append(following)
        return None

    def layout(self) -> str:
        """The walls and the target, which no move changes, alike under rotation and reflection."""
        cells = {cell: "_" if cell in self.floor else "#" for cell in _CELLS} | {self.target: "O"}
        orders = (range(_SIDE), range(_SIDE)[::-1])
        return min(
            "".join(cells[(b, a) if transposed else (a, b)] for a in outer for b in inner)
            for outer, inner, transposed in product(orders, orders, (False, True))
        )

    def __str__(self) -> str:
        marks = dict.fromkeys(self.floor, "_") | {self.target: "O", self.box: "X"}
        marks[self.player] = "S" if self.player == self.target else "P"
        # Without the spaces, a tokenizer merges neighbouring cells.
        rows = ((marks.get((row, at), "#") for at in range(_SIDE)) for row in range(_SIDE))
        return "\n".join(map(" ".join, rows))


class Sokoban(Env):
    """`score` is 1 if the box reaches the target within `max_steps`, or else 0."""

    actions = (Move,)
    reply_tokens = 16
    complete_observation = True
    instructions = (
        "You are P. Push the box X onto the target O. # is a wall, and S is you on the target.\n"
        f"Reply with one move: {', '.join(_MOVES)}."
    )

    @validate_call(config=CHECKED)
    def __init__(self, max_steps: PositiveInt = 10) -> None:
        self._max_steps = max_steps
        self.turn_limit = turn_limit_for(max_steps)

    def reset(self, task: Task) -> str:
        self._room, self._steps_left, self.score = _generate(task), self._max_steps, 0.0
        self.cluster = self._room.layout()
        return str(self._room)

    def options(self) -> Sequence[Option]:
        return [Option(Move, move=list(_MOVES))]

    def step(self, action: Move) -> Step:
        self._room, self._steps_left = self._room.after(action.move), self._steps_left - 1
        solved = self._room.box == self._room.target
        self.score = float(solved)
        return Step(str(self._room), done=solved, truncated=not (solved or self._steps_left))

    def fork(self, chance: int | None = None) -> Self:
        return copy(self)

    def estimate(self) -> Components:
        solution = self._room.solution()
        return {"score": float(solution is not None and len(solution) <= self._steps_left)}

    def policies(self) -> Mapping[str, Policy]:
        return {
            **super().policies(),
            "constant": lambda *_: Move(move="up"),
            "oracle": lambda env, _: Move(move=(env._room.solution() or ["up"])[0]),
        }


def _beside(cell: _Cell, move: str) -> _Cell:
    down, right = _MOVES[move]
    return cell[0] + down, cell[1] + right


def _generate(task: Task) -> _Room:
    rng = Random(task.seed)
    while True:
        floor = _connected([cell for cell in _CELLS if rng.random() > _WALL_CHANCE])
        if len(floor) < 3:
            continue
        room = _Room(floor, *rng.sample(sorted(floor), 3))
        if split_by_content(room.layout()) == task.split:
            solution = room.solution()
            if solution and len(solution) <= _LONGEST_SOLUTION:
                return room


def _connected(cells: Sequence[_Cell]) -> frozenset[_Cell]:
    """The cells, if they are all joined: a sealed cell would disguise a layout as a new one."""
    reached = list(cells[:1])
    for cell in reached:
        beside = (_beside(cell, move) for move in _MOVES)
        reached += [each for each in beside if each in cells and each not in reached]
    return frozenset(cells if len(reached) == len(cells) else ())
