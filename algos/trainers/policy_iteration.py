"""Approximate policy iteration: value each call of a state, and fit the policy to softmax(Q / τ).

Unlike a policy gradient's, this pull towards a good call does not vanish as the call grows rare.
"""

from collections.abc import Sequence
from dataclasses import dataclass as plain_dataclass
from dataclasses import replace
from math import exp
from random import Random
from typing import TYPE_CHECKING, cast

from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from algos.episodes import Episode, Group, Turn
from algos.losses import Tokens
from algos.rollouts import Branches, RolloutRequest
from algos.rollouts.branching import Branch
from algos.rollouts.runner import EpisodeRunner, Reply
from algos.sampling import Completion, Sampler
from algos.trainers import PolicyGradient
from algos.trainers.base import Needs, Trainer, TrainingSetup
from algos.trainers.schedule import Scheduled
from rlenvs.core.actions import every_action
from rlenvs.core.errors import CHECKED, EpisodeLostError
from rlenvs.seeding import derive_seed

if TYPE_CHECKING:  # these load torch
    from torch import Tensor

    from algos.models.language_model import LanguageModel
    from algos.rollouts.model_agent import ModelAgent

__all__ = ["PolicyIteration"]

_TIE = 1e-9  # in units of reward
_MOST_TIED = 50  # states passed over in a step, for each that is wanted


@dataclass(frozen=True, config=CHECKED, kw_only=True)
class PolicyIteration(Scheduled):
    q_temperature: PositiveFloat
    max_calls: PositiveInt  # to list; where there are more, replies are sampled

    @property
    def needs(self) -> Needs:
        return Needs(rollouts=True, forks=True)

    def check(self, setup: TrainingSetup) -> None:
        self._on_the_learner(setup).check(replace(setup, rollout=_branches(setup)))

    def describe(self, setup: TrainingSetup) -> str:
        return self._on_the_learner(setup).describe(replace(setup, rollout=_branches(setup)))

    def trainer(self, setup: TrainingSetup, model: "LanguageModel", sampler: Sampler) -> Trainer:
        rollout = _EveryCall(_branches(setup), self.max_calls)
        return self._on_the_learner(setup).trainer(replace(setup, rollout=rollout), model, sampler)

    def _on_the_learner(self, setup: TrainingSetup) -> PolicyGradient:
        return PolicyGradient(
            advantage=self._target,
            loss=_WeightedCrossEntropy(setup.rollout.groups),
            **self._schedule_settings(),
        )

    def _target(self, group: Group) -> list[list[float]]:
        """Each call's probability under the target. Replies that followed it are not trained on."""
        best = max(group.returns)
        weights = [exp((each - best) / self.q_temperature) for each in group.returns]
        return [
            [weight / sum(weights)] + [0.0] * (len(episode.turns) - 1)
            for weight, episode in zip(weights, group.episodes, strict=True)
        ]


@plain_dataclass(frozen=True)
class _WeightedCrossEntropy:
    """Σ target * -log-probability over a state's calls, averaged over the states."""

    states: int
    needs_reference = False

    def token_weights(self, lengths: Sequence[int]) -> list[float]:
        return [1 / self.states] * len(lengths)

    def __call__(self, tokens: Tokens) -> dict[str, "Tensor"]:
        return {"loss": -tokens.advantage * tokens.log_prob, "entropy": tokens.entropy}


def _branches(setup: TrainingSetup) -> Branches:
    """Other stages of the run may use whole episodes."""
    it = setup.rollout
    return it if isinstance(it, Branches) else Branches(it.groups, it.group_size or 1)


@plain_dataclass(frozen=True)
class _EveryCall:
    """A group is a state's calls. The model's own choice is first, and carries the episode on."""

    branches: Branches
    max_calls: int
    group_size = 0  # it varies

    @property
    def groups(self) -> int:
        return self.branches.groups

    def collect(self, request: RolloutRequest) -> list[Group]:
        agent = cast("ModelAgent", request.agent)
        states: list[tuple[EpisodeRunner, list[Branch]]] = []
        ended: list[Group] = []
        for attempt in range(_MOST_TIED * request.groups):
            for root in self.branches._take_roots(request._replace(groups=1)):
                seed = derive_seed(request.seed, attempt)
                branches = self._expand(root, self._calls(root, agent, seed), agent, seed)
                returns = [_episode(branch).total_reward for branch in branches]
                if max(returns) - min(returns) > _TIE:
                    states.append((root, branches))
                else:  # nothing to learn, so any of the calls moves the episode on
                    branch = Random(seed).choice(branches)
                    self.branches._carry_on(request, [branch.runner])
                    ended += [_untrained(_episode(branch))] if branch.runner.ending else []
            if len(states) == request.groups:
                break
        return [*self._with_own_choices(request, agent, states), *ended]

    def _calls(self, root: EpisodeRunner, agent: "ModelAgent", seed: int) -> list[Reply]:
        listed = every_action(root.env.options(), self.max_calls)
        if not listed:
            seeds = [derive_seed(seed, number) for number in range(self.branches.group_size)]
            return agent.reply([root] * len(seeds), seeds)
        return [*map(root.reply_with, listed)]

    def _expand(
        self, root: EpisodeRunner, replies: Sequence[Reply], agent: "ModelAgent", seed: int
    ) -> list[Branch]:
        seeds = [derive_seed(seed, "branch", number) for number in range(len(replies))]
        return self.branches._brancher.expand([root] * len(replies), replies, agent, seeds)

    def _with_own_choices(
        self,
        request: RolloutRequest,
        agent: "ModelAgent",
        states: Sequence[tuple[EpisodeRunner, list[Branch]]],
    ) -> list[Group]:
        listed = [root for root, branches in states if not _first(branches[0]).completion]
        seeds = [derive_seed(request.seed, "choice", number) for number in range(len(listed))]
        choices = iter(agent.reply(listed, seeds) if listed else ())
        groups = []
        for root, branches in states:
            if _first(branches[0]).completion:  # they were sampled, so the first is its choice
                episodes = [*map(_episode, branches)]
            else:
                own = next(choices)
                same = [each for each in branches if _first(each).reply == own.text]
                first = same or self._expand(root, [own], agent, request.seed)
                branches = [first[0], *(each for each in branches if each is not first[0])]
                given = (agent.given(root, _first(each).reply) for each in branches[1:])
                episodes = [*map(_with_completion, branches, [own.completion, *given])]
            self.branches._carry_on(request, [branches[0].runner])
            groups.append(Group(tuple(episodes)))
        return groups


def _episode(branch: Branch) -> Episode:
    if branch.episode is None:  # the target would be over only some of the calls
        raise EpisodeLostError("The environment's server did not answer. The same command resumes.")
    return branch.episode


def _first(branch: Branch) -> Turn:
    return _episode(branch).turns[0]


def _with_completion(branch: Branch, completion: Completion | None) -> Episode:
    first, *later = _episode(branch).turns
    untrained = (replace(turn, completion=None) for turn in later)
    return replace(_episode(branch), turns=(replace(first, completion=completion), *untrained))


def _untrained(episode: Episode) -> Group:
    """Only so that the metrics and the curriculum see an episode's end."""
    turns = tuple(replace(turn, completion=None) for turn in episode.turns)
    return Group((replace(episode, turns=turns),))
