"""The innermost wrapper for plans: one reply is a list of calls, and is the whole episode."""

import json
from collections.abc import Sequence
from random import Random

from pydantic import PositiveInt, validate_call

from rlenvs.core.actions import Action, call_grammar, render
from rlenvs.core.dialogue import Ending, Outcome, summed
from rlenvs.core.env import Components, Env, Policy, Task
from rlenvs.core.errors import CHECKED
from rlenvs.core.lifetime import track
from rlenvs.core.tool_calls import Call
from rlenvs.wrappers.parsing import Rejection, check, read_answer, read_calls
from rlenvs.wrappers.replies import ParseReplies, judge_form, require_declared, tool_list


class ParsePlan(ParseReplies):
    """Replays the calls in order, up to `calls` of them; None is the environment's turn limit.

    A rejected call uses a turn, as it would if it came alone, and the plan goes on.
    """

    @validate_call(config=CHECKED)
    def __init__(self, env: Env, calls: PositiveInt | None = None) -> None:
        super().__init__(env)
        self._calls = calls

    def reset(self, task: Task) -> None:
        self._begin(task)
        self._observation, self._complaint = self.env.brief(), ""
        self._limit = min(self.env.turn_limit, self._calls or self.env.turn_limit)
        self._system = f"{self.env.instructions}\n{self._how_to_reply()}".strip()

    def step(self, reply: str) -> Outcome:
        env, plan, ending = self.env, _read_plan(reply), Ending.TURN_LIMIT
        calls: list[Action | Rejection] = []
        earned: list[Components] = []
        said = []
        for call in plan[: self._limit]:
            calls.append(action := check(call, env.actions, env.options()))
            if isinstance(action, Rejection):
                said.append(f"Call {len(calls)} was rejected: {action.reason}.")
                continue
            step = self._act(action)
            earned.append(step.components)
            said.append(step.commentary)
            if step.done or step.truncated:  # no turn follows a plan, so nothing is bootstrapped
                ending = Ending.FINISHED if step.done else Ending.TURN_LIMIT
                break
        else:
            earned.append(require_declared(env, env.time_up()))
            said.append("The plan left the episode unfinished.")
        if len(calls) < len(plan):
            said.append(f"Only {len(calls)} of its {len(plan)} calls were reached.")
        return Outcome(
            judge_form(reply, calls) | summed(*earned),
            " ".join(filter(None, said)),
            tuple(call.tool for call in calls if isinstance(call, Action)),
            next((call.fault.value for call in calls if isinstance(call, Rejection)), None),
            ending,
        )

    def grammar(self) -> str:
        """What is legal at the start. A call that has ceased to be when it comes is rejected."""
        return call_grammar(self.env.options(), listed=self._limit)

    def reply_by(self, policy: Policy, rng: Random) -> str:
        # With the episode's own random events, a rehearsal would show the policy the future.
        rehearsal, calls = self.env.fork(chance=rng.getrandbits(31)), []
        track(rehearsal)
        for _ in range(self._limit):
            calls.append(policy(rehearsal, rng))
            if (step := rehearsal.step(calls[-1])).done or step.truncated:
                break
        return f"[{','.join(map(render, calls))}]"

    def _how_to_reply(self) -> str:
        limit = f" Make at most {self._limit} calls." if self._calls else ""
        return (
            'Reply with your whole plan as a JSON list of calls, [{"tool":NAME,ARGUMENT:VALUE},…].'
            f"{limit} You will see no results. Tools:\n{tool_list(tuple(self.env.actions))}"
        )


def _read_plan(reply: str) -> Sequence[Call | Rejection]:
    """Every call in order, with a rejection for each place where one was meant and is not."""
    found = read_calls(reply)
    # The search passes over what does not look like a call, but in a list every item is one.
    by_item = [call for item in _items(reply) for call in read_calls(json.dumps(item))]
    if by_item and _whole(by_item) == _whole(found):
        return by_item
    # A broken call is reported once for each brace in it, and is charged for once.
    return [
        call
        for before, call in zip([None, *found], found, strict=False)
        if not (isinstance(before, Rejection) and isinstance(call, Rejection))
    ]


def _items(reply: str) -> list[object]:
    """Of the list that runs from the answer's first bracket to its last, if that is good JSON."""
    answer = read_answer(reply)
    if isinstance(answer, Rejection):
        return []
    try:
        return list(json.loads(answer[answer.index("[") : answer.rindex("]") + 1]))
    except (ValueError, RecursionError):
        return []


def _whole(calls: Sequence[Call | Rejection]) -> list[Call]:
    return [call for call in calls if isinstance(call, Call)]
