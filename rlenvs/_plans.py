"""The innermost wrapper for plans: one reply is a list of calls, and is the whole episode."""

from random import Random

from rlenvs._actions import Action, call_grammar, render
from rlenvs._dialogue import Ending, Outcome, summed
from rlenvs._env import Components, Policy, Task
from rlenvs._parsing import Rejection, check, read_calls
from rlenvs._replies import ParseReplies, judge_form, tool_list


class ParsePlan(ParseReplies):
    """Replays the calls in order. A rejected one uses a turn, as it would if it came alone."""

    def reset(self, task: Task) -> None:
        super().reset(task)
        self._observation = self.env.brief()
        self._system = f"{self.env.instructions}\n{self._how_to_reply()}".strip()

    def step(self, reply: str) -> Outcome:
        env, ending = self.env, Ending.TURN_LIMIT
        calls: list[Action | Rejection] = []
        earned: list[Components] = []
        said = []
        for call in read_calls(reply)[: env.turn_limit]:
            calls.append(action := check(call, env.actions, env.options()))
            if isinstance(action, Rejection):
                said.append(f"Call {len(calls)} was rejected: {action.reason}.")
                continue
            step = env.step(action)
            earned.append(step.components)
            said.append(step.commentary)
            if step.done:
                ending = Ending.FINISHED
                break
        else:
            earned.append(env.time_up())
        return Outcome(
            judge_form(reply, calls) | summed(*earned),
            " ".join(filter(None, said)),
            tuple(call.tool for call in calls if isinstance(call, Action)),
            next((call.fault.value for call in calls if isinstance(call, Rejection)), None),
            ending,
        )

    def grammar(self) -> str:
        """What is legal at the start. A call that has ceased to be when it comes is rejected."""
        return call_grammar(self.env.options(), listed=self.env.turn_limit)

    def reply_by(self, policy: Policy, rng: Random) -> str:
        rehearsal, calls = self.env.fork(), []
        for _ in range(rehearsal.turn_limit):
            calls.append(policy(rehearsal, rng))
            if rehearsal.step(calls[-1]).done:
                break
        return f"[{','.join(map(render, calls))}]"

    def _how_to_reply(self) -> str:
        return (
            'Reply with your whole plan as a JSON list of calls, [{"tool":NAME,ARGUMENT:VALUE},…]. '
            f"You will see no results. Tools:\n{tool_list(tuple(self.env.actions))}"
        )
