"""Any Gymnasium environment with discrete actions, or any object with that interface and text."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import ImportString, PositiveInt, validate_call

from rlenvs.core.actions import Option
from rlenvs.core.env import Components, Env, Step, Task
from rlenvs.core.errors import CHECKED, UsageError, as_number
from rlenvs.suites.moves import USUAL_MAX_STEPS, Move, move_names, turn_limit_for
from rlenvs.suites.packages import GlobalRandomState, require_package
from rlenvs.suites.toy_text import DESCRIPTIONS

_MOST_NUMBERS = 128  # in an array that is written out


class Gym(Env):
    """`score` is the return, scaled so that `returns` runs from 0 to 1.

    The component `reward` is each step's reward on the same scale.
    """

    components = ("reward",)

    @validate_call(config=CHECKED)
    def __init__(
        self,
        id: str | None = None,
        *,
        kwargs: dict[str, Any] | None = None,
        make: ImportString[Callable[..., Any]] | None = None,
        render: ImportString[Callable[[Any, Any], str]] | None = None,
        moves: list[str | int] | None = None,
        instructions: str | None = None,
        max_steps: PositiveInt | None = None,
        returns: tuple[float, float] | None = None,
        clip: bool = False,
    ) -> None:
        if not id and not make:
            raise UsageError("Give env.id, such as FrozenLake-v1, or a function in env.make.")
        if returns and returns[0] >= returns[1]:
            raise UsageError(f"returns must be [low, high] with low < high, not {list(returns)}.")
        self._name, kwargs = id or getattr(make, "__name__", "The environment"), kwargs or {}
        with GlobalRandomState(0).active():
            if make:
                self._env = make(*filter(None, [id]), **kwargs)
            else:  # this replaces the registered limit, so that it can be raised too
                limit = {"max_episode_steps": max_steps} if max_steps else {}
                self._env = require_package("gymnasium").make(id, **kwargs | limit)
        self._unwrapped = getattr(self._env, "unwrapped", self._env)
        kind = type(self._unwrapped)
        known = DESCRIPTIONS.get(f"{kind.__module__}.{kind.__name__}")

        registered = getattr(getattr(self._env, "spec", None), "max_episode_steps", None)
        self._max_steps = max_steps or registered or USUAL_MAX_STEPS
        self.turn_limit = turn_limit_for(self._max_steps)
        usual = known.returns(self._max_steps) if known else (0.0, 1.0)
        self._low, self._high = returns or usual
        self._render, self._clip = render or (known.render if known else _as_text), clip
        self._moves = self._moves_by_name(moves or (known and known.moves))
        self.actions, self.reply_tokens = ((Move,), 32) if self._moves else ((), 256)
        # A text environment states its rules once, and then may only give hints.
        self.complete_observation = any(not isinstance(each, str) for each in self._moves.values())
        rules = (known.rules if known else "") if instructions is None else instructions
        how = f"Reply with one move: {', '.join(self._moves)}." if self._moves else ""
        self.instructions = f"{rules}\n{how}".strip()

    def reset(self, task: Task) -> str:
        self._random = GlobalRandomState(task.seed)
        self._return, self._steps, self.score = 0.0, 0, 0.0
        space: Any = getattr(self._env, "action_space", None)
        if hasattr(space, "seed"):
            space.seed(task.seed)  # an environment may sample it, as to make an action slip
        with self._random.active():
            return self._show(*self._unpack(self._env.reset(seed=task.seed), "reset", 2))

    def options(self) -> Sequence[Option]:
        return [Option(Move, move=list(self._moves))] if self._moves else []

    def step(self, action: Move | str) -> Step:
        with self._random.active():
            result = self._env.step(action if isinstance(action, str) else self._moves[action.move])
            observation, reward, terminated, truncated, info = self._unpack(result, "step", 5)
            shown = self._show(observation, info)
        reward = as_number(reward, f"For a reward, {self._name}")
        self._return, self._steps = self._return + reward, self._steps + 1
        truncated = not terminated and (bool(truncated) or self._steps == self._max_steps)
        if terminated or truncated:
            self.score = self._final_score()
        components = {"reward": reward / (self._high - self._low)}
        return Step(shown, components, done=bool(terminated), truncated=truncated)

    def time_up(self) -> Components:
        """It counts as the lowest return. Where steps cost reward, stalling would otherwise win."""
        return {"reward": min(0.0, self._low - self._return) / (self._high - self._low)}

    def metrics(self) -> dict[str, float]:
        return {"return": self._return}

    def close(self) -> None:
        if hasattr(self._env, "close"):
            with GlobalRandomState(0).active():
                self._env.close()

    def _moves_by_name(self, names: Sequence[str | int] | None) -> dict[str, int | str]:
        """What each move sends. An environment that takes text may list none."""
        space: Any = getattr(self._env, "action_space", None)
        kinds = {each.__name__ for each in type(space).__mro__}
        if "Discrete" in kinds:
            numbers = range(space.start, space.start + space.n)
            listed = move_names(names or numbers, "env.moves")
            if len(listed) != len(numbers):
                raise UsageError(
                    f"{self._name} has {len(numbers)} actions. Name each in env.moves."
                )
            return dict(zip(listed, numbers, strict=True))
        if space is not None and "Text" not in kinds:
            raise UsageError(f"{self._name} takes {space}. Actions must be Discrete, or text.")
        return {each: each for each in move_names(names, "env.moves")} if names else {}

    def _unpack(self, result: Any, method: str, size: int) -> tuple[Any, ...]:
        if not isinstance(result, tuple) or len(result) != size:
            raise UsageError(
                f"{self._name}'s {method} returned {result!r:.80}. "
                f"In Gymnasium's interface it returns {size} values."
            )
        return result

    def _show(self, observation: Any, info: Mapping[str, Any]) -> str:
        text = self._render(observation, self._unwrapped)
        if not isinstance(text, str):
            raise UsageError(f"env.render returned {text!r:.80}. It must return text.")
        suffix = info.get("suffix")  # where GEM puts the board, or the question
        return f"{text}\n{suffix}" if suffix and isinstance(suffix, str) else text

    def _final_score(self) -> float:
        score = (self._return - self._low) / (self._high - self._low)
        if not (self._clip or 0 <= round(score, 6) <= 1):
            raise UsageError(
                f"{self._name} gave a return of {self._return:g}, outside env.returns="
                f"[{self._low:g},{self._high:g}]. Set that to the returns that should score 0 and "
                "1, or set env.clip=true."
            )
        return min(1.0, max(0.0, score))


def _as_text(observation: Any, env: Any) -> str:
    if isinstance(observation, str):
        return observation
    if isinstance(observation, Mapping):
        return "\n".join(f"{key}: {_as_text(each, env)}" for key, each in observation.items())
    if isinstance(observation, tuple):
        return ", ".join(_as_text(each, env) for each in observation)
    numbers = np.ravel(observation)
    if numbers.size > _MOST_NUMBERS or numbers.dtype.kind not in "biuf":
        raise UsageError(
            "This observation is neither text nor a few numbers. "
            "Name a function of (observation, env) that describes it, as env.render=module.name."
        )
    return " ".join(f"{each:.3g}" if numbers.dtype.kind == "f" else str(each) for each in numbers)
