"""BabyAI in text: Chevalier-Boisvert et al. 2019, https://arxiv.org/abs/1810.08272"""

from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from copy import copy, deepcopy
from functools import cache
from io import StringIO
from random import Random
from typing import Any, Self

from pydantic import PositiveInt, validate_call

from rlenvs.core.actions import Option
from rlenvs.core.env import Env, Policy, Step, Task
from rlenvs.core.errors import CHECKED
from rlenvs.suites.moves import Move, turn_limit_for
from rlenvs.suites.packages import require_package

_MOVES = ("left", "right", "forward", "pickup", "drop", "toggle")  # in Minigrid's order
_EASIEST = ("GoToObj", "GoToRedBall", "GoToLocal", "PickupLoc")
# A word is one token, where a digit and the space before it are often two.
_MOST_SUBGOALS = 200
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six")


class BabyAI(Env):
    """`score` is 1 if the mission is accomplished within `max_steps`, or else 0.

    The component `reward` is Minigrid's own: on success, 1 - 0.9 * steps / `max_steps`.
    """

    actions = (Move,)
    components = ("reward",)
    reply_tokens = 16
    complete_observation = True
    instructions = f"Reply with one move: {', '.join(_MOVES)}."

    @validate_call(config=CHECKED)
    def __init__(self, max_steps: PositiveInt | None = 12) -> None:
        """With `max_steps=None`, each level keeps its own limit."""
        require_package("minigrid")
        self.levels, self._max_steps = tuple(_ids()), max_steps

    def reset(self, task: Task) -> str:
        self._task, self._played, self.score = task, tuple[int, ...](), 0.0
        self._world, self._bot_gave_up = self._generate(), False
        self._bot: tuple[Any, int, Any] | None = None  # with the moves it has seen, and its choice
        self.turn_limit = turn_limit_for(self._world.max_steps)
        return _describe(self._world.gen_obs())  # some levels change the world after observing it

    def options(self) -> Sequence[Option]:
        """Handling an object is offered only where there is one to handle."""
        ahead, carrying = self._world.grid.get(*self._world.front_pos), self._world.carrying
        possible = {
            "pickup": ahead is not None and ahead.can_pickup() and carrying is None,
            "drop": ahead is None and carrying is not None,
            "toggle": ahead is not None and ahead.type in ("box", "door"),
        }
        return [Option(Move, move=[each for each in _MOVES if possible.get(each, True)])]

    def step(self, action: Move) -> Step:
        self._played += (_MOVES.index(action.move),)
        seen, reward, terminated, truncated, _ = self._world.step(self._played[-1])
        self.score = float(reward > 0)
        truncated = truncated and not terminated
        return Step(_describe(seen), {"reward": float(reward)}, terminated, truncated=truncated)

    def fork(self, chance: int | None = None) -> Self:
        """Nothing is random after `reset`, so `chance` changes nothing."""
        twin = copy(self)
        twin._world, twin._bot = deepcopy(self._world), None
        return twin

    def policies(self) -> Mapping[str, Policy]:
        return {
            **super().policies(),
            "constant": lambda *_: Move(move="forward"),
            "scripted": BabyAI._ask_bot,
        }

    def _generate(self) -> Any:
        make = require_package("gymnasium").make
        with redirect_stdout(StringIO()):  # it prints each layout that it rejects
            world = make(_ids()[self._task.level], disable_env_checker=True).unwrapped
            world.reset(seed=self._task.seed)
        world.max_steps = self._max_steps or world.max_steps
        return world

    def _ask_bot(self, rng: Random) -> Move:
        """The bot must be told of every move, so it follows the episode in a world of its own."""
        from minigrid.utils.baby_ai_bot import BabyAIBot, DisappearedBoxError

        # It has no plan once a box has been opened, or on a few levels. It then turns on the spot.
        if not self._bot_gave_up:
            try:
                if self._bot is None:
                    bot = BabyAIBot(self._generate())
                    bot.stack = _BoundedStack(bot.stack)
                    self._bot = (bot, 0, bot.replan())
                bot, seen, choice = self._bot
                for move in self._played[seen:]:
                    bot.mission.step(move)
                    choice = bot.replan(move)
                self._bot = (bot, len(self._played), choice)
                if choice.name in self.options()[0].allowed["move"]:
                    return Move(move=choice.name)
            except (AssertionError, DisappearedBoxError, RecursionError):
                self._bot_gave_up = True
        return Move(move="left")


class _BoundedStack(list[Any]):
    """The bot's subgoals. Where two locked doors need each other's keys, it would add for ever."""

    def append(self, subgoal: Any) -> None:
        if len(self) > _MOST_SUBGOALS:
            raise RecursionError("The bot's plan does not end.")
        super().append(subgoal)


@cache
def _ids() -> dict[str, str]:
    """Gymnasium's id for each level."""
    registered = [id for id in require_package("gymnasium").registry if id.startswith("BabyAI-")]
    ids = {id.split("-")[1]: id for id in registered}
    return {level: ids[level] for level in (*_EASIEST, *sorted(ids))}


def _describe(seen: Mapping[str, Any]) -> str:
    """The mission, then every object in Minigrid's own partial view, the nearest first."""
    from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT, STATE_TO_IDX

    states, lines = {index: name for name, index in STATE_TO_IDX.items()}, []
    columns = seen["image"].tolist()
    for x, column in enumerate(columns):
        for ahead, (kind, colour, state) in enumerate(reversed(column)):
            right, kind = x - len(columns) // 2, IDX_TO_OBJECT[kind]
            if kind in ("unseen", "empty") or (kind == "wall" and right):
                continue
            name = kind if kind == "wall" else f"{IDX_TO_COLOR[colour]} {kind}"
            name = f"{states[state]} {name}" if kind == "door" else name
            lines.append((abs(right) + ahead, right, kind, f"{name} {_where(right, ahead)}"))
    walls = [each for each in sorted(lines) if each[2] == "wall"]
    shown = [each[-1] for each in sorted(lines) if each not in walls[1:]]
    return "\n".join([seen["mission"], *shown])


def _where(right: int, ahead: int) -> str:
    """Minigrid shows what the agent carries in the agent's own cell."""
    steps = {"left": -right, "right": right, "ahead": ahead}
    return " ".join(f"{_NUMBERS[n]} {way}" for way, n in steps.items() if n > 0) or "carried"
