"""Each step's play, whichever engine learns from it."""

from dataclasses import asdict, replace
from typing import Any

from algos._attrition import Attrition
from algos._course import Course, record
from algos._game import Game, Player, Reply
from algos._metrics import describe_groups
from algos.curricula import Progress
from algos.episodes import Group
from algos.rollouts import Branches, Episodes
from algos.trainers import PolicyGradient
from rlenvs import Task
from rlenvs._chance import derive_seed


class Gatherer:
    """All chance comes from the seed and the step's number, so there is no random state to save."""

    def __init__(
        self, algorithm: PolicyGradient, course: Course, rollout: Episodes | Branches
    ) -> None:
        self._algorithm, self._course, self._rollout = algorithm, course, rollout
        self._progress, self._attrition = Progress(), Attrition()
        self._ongoing: list[Game] = []
        self._steps_done = 0

    def gather(self, player: Player, step: int) -> tuple[list[Group], dict[str, float]]:
        """The groups to train on, and figures about all that were played."""
        sieve, overlong = self._algorithm.group_filter, self._algorithm.overlong
        tasks = self._course.tasks(self._progress, step)
        seed = derive_seed("replies", self._course.seed, step)
        played: list[Group] = []
        kept: list[Group] = []
        refills = asked = 0
        while True:
            rollout = replace(self._rollout, groups=self._rollout.groups - len(kept))
            groups = rollout._collect(self._course.arena, player, tasks, seed, self._ongoing)
            asked += rollout.groups * rollout.group_size
            if overlong:
                groups = [
                    replace(group, episodes=tuple(map(overlong, group.episodes)))
                    for group in groups
                ]
            played += groups
            kept += filter(sieve.keeps, groups) if sieve else groups
            if not sieve or len(kept) == self._rollout.groups or refills == sieve.max_refills:
                break
            refills, seed = refills + 1, derive_seed(seed)
        self._steps_done += 1
        # Episodes begun together would stay in step, and each batch would be all of one turn.
        if self._steps_done < self._rollout.groups:
            del self._ongoing[:1]
        lost = self._attrition.note(asked, played)
        # One of each group, since its members share their luck. A branch's first carries on.
        record(self._progress, [group.episodes[0] for group in played])
        sieved = {"refills": refills, "groups_kept": len(kept)} if sieve else {}
        return kept, describe_groups(played) | lost | sieved

    def state_dict(self) -> dict[str, Any]:
        return {
            "progress": asdict(self._progress),
            "gathered": self._steps_done,
            "ongoing": [
                {"task": asdict(game.task), "replies": [turn.reply for turn in game.turns]}
                for game in self._ongoing
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._progress, self._ongoing = Progress(**state["progress"]), []
        self._steps_done = state["gathered"]
        for saved in state["ongoing"]:
            self._ongoing.append(self._course.arena.start(Task(**saved["task"])))
            for reply in saved["replies"]:
                self._ongoing[-1].play(Reply(reply))
