"""Reasoning Gym's tasks: Stojanovski et al. 2025, https://arxiv.org/abs/2505.24760"""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from statistics import mode
from typing import Any

from pydantic import validate_call

from rlenvs.core.actions import Option
from rlenvs.core.env import Env, Policy, Step, Task
from rlenvs.core.errors import CHECKED, UsageError, as_number, require_known
from rlenvs.seeding import derive_seed, episode_seed, split_of
from rlenvs.suites.moves import Move, move_names
from rlenvs.suites.packages import GlobalRandomState, require_package
from rlenvs.suites.splits import split_by_content

_ANSWER = re.compile(r"<answer>(.*?)</answer>", re.DOTALL)
_PARSE_ERRORS = (ValueError, TypeError)  # which some scorers raise for a reply of the wrong form
_MOST_DRAWS = 500
_GUESSES = 100  # training questions whose answers the baseline policies guess among
_PROBES, _PROBED_QUESTIONS = ("?", "0"), 7  # replies that no sound scorer accepts for most answers


class ReasoningGym(Env):
    """One question and one reply. `score` is 1 if the task's scorer gives full marks, or else 0."""

    turn_limit = 1
    reply_tokens = 128

    @validate_call(config=CHECKED)
    def __init__(
        self,
        task: str,
        *,
        kwargs: dict[str, Any] | None = None,
        answers: list[str | int] | None = None,
        instructions: str = "Reply with the answer alone.",
        partial_credit: bool = False,
    ) -> None:
        package, kwargs = require_package("reasoning_gym"), kwargs or {}
        require_known("Reasoning Gym task", task, sorted(package.factory.DATASETS))
        if kwargs.keys() & {"seed", "size"}:
            raise UsageError("Each episode sets its own seed and size. Drop them from env.kwargs.")
        self._source = (task, json.dumps(kwargs))
        self._answers = move_names(answers, "env.answers") if answers else ()
        self.actions = (Move,) if answers else ()
        self.instructions, self._partial_credit = instructions, partial_credit
        self._has_answers = _draw(*self._source, 0)[1]["answer"] is not None
        _require_sound_scorer(*self._source)

    def reset(self, task: Task) -> str:
        self._dataset, entry = _draw(*self._source, task.seed)
        self._entry, self._seed, self.score = deepcopy(entry), task.seed, 0.0
        self._unparseable = False
        if self._answers and str(entry["answer"]) not in self._answers:
            raise UsageError(
                f"A question's answer is {entry['answer']!r:.80}, which env.answers lacks. "
                "Add it, in quotes if it is a word such as Yes or True."
            )
        self.cluster = f"{derive_seed(entry['question']):x}"
        return str(entry["question"]).strip()

    def options(self) -> Sequence[Option]:
        return [Option(Move, move=self._answers)] if self._answers else []

    def step(self, action: Move | str) -> Step:
        reply = action if isinstance(action, str) else action.move
        tagged = _ANSWER.findall(reply)
        with GlobalRandomState(self._seed).active():
            marks = self._marks(tagged[-1].strip() if tagged else reply)
        self.score = min(1.0, max(0.0, marks)) if self._partial_credit else float(marks >= 1)
        answer = self._entry["answer"]
        return Step("", done=True, commentary="" if answer is None else f"The answer is {answer}")

    def metrics(self) -> dict[str, float]:
        return {"unparseable": float(self._unparseable)}

    def _marks(self, reply: str) -> float:
        source = f"For {reply!r:.200}, the scorer of {self._source[0]}"
        answer = self._entry["answer"]
        try:
            return as_number(self._dataset.score_answer(reply, self._entry), source)
        except _PARSE_ERRORS as error:
            # The fault is the reply's only if the scorer works on the right answer.
            if answer is None or not _accepts(self._dataset, str(answer), self._entry):
                raise UsageError(f"{source} raised {error!r}. Choose another env.task.") from error
        self._unparseable = True
        return 0.0

    def policies(self) -> Mapping[str, Policy]:
        """`random` and `constant` guess among training answers. `oracle` knows the question's."""
        if not self._has_answers:  # the task has only a checker
            return super().policies()

        def reply(answer: object) -> Move | str:
            return Move(move=str(answer)) if self._answers else str(answer)

        return {
            "random": lambda env, rng: reply(rng.choice(_training_answers(*env._source))),
            "constant": lambda env, _: reply(mode(_training_answers(*env._source))),
            "oracle": lambda env, _: reply(env._entry["answer"]),
        }


@lru_cache(maxsize=256)  # a group's episodes, and the policies compared, ask the same questions
def _draw(task: str, kwargs: str, seed: int) -> tuple[Any, dict[str, Any]]:
    """A question of the seed's split, and the dataset that scores it."""
    create, split = require_package("reasoning_gym").create_dataset, split_of(seed)
    for _ in range(_MOST_DRAWS):
        with GlobalRandomState(seed).active():
            # Item i of a dataset is item 0 of seed + i, so larger ones would overlap.
            dataset = create(task, size=1, seed=seed, **json.loads(kwargs))
            entry = dataset[0]
        if split_by_content(entry["question"]) == split:
            return dataset, entry
        seed = episode_seed(split, derive_seed(seed))
    raise UsageError(f"{task} has too few questions to keep some for {split}. Widen env.kwargs.")


@lru_cache
def _require_sound_scorer(task: str, kwargs: str) -> None:
    """Some scorers accept any text, or any prefix of the answer. A model would learn just that."""
    drawn = [_draw(task, kwargs, episode_seed("train", n)) for n in range(_PROBED_QUESTIONS)]
    for reply in _PROBES:
        with GlobalRandomState(0).active():
            fooled = [
                entry["answer"]
                for dataset, entry in drawn
                if str(entry["answer"]) != reply and _accepts(dataset, reply, entry)
            ]
        if 2 * len(fooled) > len(drawn):
            raise UsageError(
                f"Reasoning Gym's scorer for {task} gives full marks to the reply {reply!r} where "
                f"the answer is {fooled[0]!r:.80}, so its scores would mean nothing. "
                "Choose another env.task."
            )


def _accepts(dataset: Any, reply: str, entry: dict[str, Any]) -> bool:
    try:
        return bool(dataset.score_answer(reply, deepcopy(entry)) >= 1)
    except _PARSE_ERRORS:
        return False


@lru_cache
def _training_answers(task: str, kwargs: str) -> tuple[str, ...]:
    seeds = (episode_seed("train", number) for number in range(_GUESSES))
    return tuple(str(_draw(task, kwargs, seed)[1]["answer"]) for seed in seeds)
