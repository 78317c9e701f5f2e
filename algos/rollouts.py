"""Ways of gathering groups to learn from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from pydantic import NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from algos._game import Arena, Game, Player, ReferencePlayer, Reply, for_each, play_out, unless_lost
from algos.episodes import Episode, Group
from rlenvs import Components, Env, Task
from rlenvs._chance import derive_seed
from rlenvs._errors import CHECKED, require_known

__all__ = ["Branches", "Episodes"]

_USUAL_PLAY_OUTS = 2


@dataclass(frozen=True, config=CHECKED)
class Episodes:
    """Whole episodes, `group_size` of them from each seed."""

    groups: PositiveInt
    group_size: PositiveInt
    max_turns: PositiveInt | None = None  # a cut that applies in training only

    def _check(self, game: Game) -> None:
        """Any environment will do."""

    def _collect(
        self, arena: Arena, player: Player, tasks: Iterator[Task], seed: int, ongoing: list[Game]
    ) -> list[Group]:
        starts = [next(tasks) for _ in range(self.groups)]
        games = arena.start_each(task for task in starts for _ in range(self.group_size))
        seeds = [derive_seed(seed, i) for i in range(len(games))]
        play_out(games, player, seeds, self.max_turns, may_lose=True)
        return _in_groups([None if g.lost else g.episode() for g in games], self.group_size)


@dataclass(frozen=True, config=CHECKED)
class Branches:
    """`group_size` replies to one state, each played on its own fork of that state.

    With `reached_by="model"`, each group follows an episode from step to step, and the group's
    first reply carries it on. With a reference policy's name, each state is a random turn of a new
    episode by that policy. What follows a reply is valued by `continuations` play-outs by the
    policy `continued_by` or, if that is 0, by the environment's estimate. None prefers the
    estimate, where there is one.

    A reply that only prepares a move is followed by the model's own, until the environment has
    settled. Valued by good play instead, putting a decision off would beat making it.
    """

    groups: PositiveInt
    group_size: PositiveInt
    reached_by: str = "model"
    continuations: NonNegativeInt | None = None
    continued_by: str = "scripted"
    max_turns: PositiveInt | None = None  # branch only from an episode's first turns

    def _play_outs(self, env: Env) -> int:
        if self.continuations is not None:
            return self.continuations
        return _USUAL_PLAY_OUTS if type(env).estimate is Env.estimate else 0

    def _check(self, game: Game) -> None:
        """Fail now, and not at the first step, if the environment lacks what this needs."""
        policies = game.fork().env.policies()
        require_known("rollout.reached_by", self.reached_by, ["model", *policies])
        if self._play_outs(game.env):
            require_known(
                "policy for continuations (rollout.continued_by)", self.continued_by, policies
            )
        else:
            game.env.estimate()

    def _collect(
        self, arena: Arena, player: Player, tasks: Iterator[Task], seed: int, ongoing: list[Game]
    ) -> list[Group]:
        starts, waiting = ongoing[: self.groups], ongoing[self.groups :]
        for game in arena.start_each([next(tasks) for _ in range(self.groups - len(starts))]):
            with unless_lost(game):
                self._reach(game)
            starts += [] if game.lost else [game]
        forks = [game.fork() for game in starts for _ in range(self.group_size)]
        seeds = [derive_seed(seed, i) for i in range(len(forks))]
        turns_before = {id(fork): len(fork.turns) for fork in forks}

        def unsettled(game: Game) -> bool:
            """A rejected reply ends its branch, or garbage would run on to the turn limit."""
            replied = len(game.turns) > turns_before[id(game)]
            return not replied or (game.turns[-1].fault is None and not game.env.settled())

        play_out(forks, player, seeds, only_while=unsettled, may_lose=True)
        branches = for_each(forks, lambda _, fork: self._judge(fork, turns_before[id(fork)]))
        if self.reached_by == "model":
            ongoing[:] = waiting + list(filter(self._goes_on, forks[:: self.group_size]))
        return _in_groups(branches, self.group_size)

    def _goes_on(self, game: Game) -> bool:
        early = self.max_turns is None or len(game.turns) < self.max_turns
        return early and not game.lost and game.ending is None

    def _reach(self, game: Game) -> None:
        if self.reached_by == "model" or game.lost:
            return
        scout, seed = game.fork(), derive_seed("reach", game.task.seed)
        play_out([scout], ReferencePlayer(self.reached_by), [seed], self.max_turns)
        for turn in scout.turns[: Random(seed).randrange(len(scout.turns))]:
            game.play(Reply(turn.reply))

    def _judge(self, game: Game, begun: int) -> Episode | None:
        with unless_lost(game):
            future = {} if game.ending or game.lost else self._future(game, begun)
        if game.lost:
            return None
        *before, last = turns = game.turns[begun:]
        reward = game.composer.branch_reward([turn.components for turn in turns], future)
        paid = (*(replace(turn, reward=0.0) for turn in before), replace(last, reward=reward))
        episode = game.episode()
        return replace(episode, turns=paid, score=future.get("score", episode.score))

    def _future(self, game: Game, begun: int) -> Components:
        play_outs = self._play_outs(game.env)
        if not play_outs:
            return game.env.estimate()
        # The chances depend only on where the branch began, so the whole group shares them.
        chances = [derive_seed(game.task.seed, begun, k) for k in range(play_outs)]
        sequels = [game.fork(chance) for chance in chances]
        play_out(sequels, ReferencePlayer(self.continued_by), chances)
        totals: Counter[str] = Counter()
        for sequel in sequels:
            for turn in sequel.turns[len(game.turns) :]:
                totals.update(turn.components)
        return {name: total / play_outs for name, total in totals.items()}


def _in_groups(episodes: Sequence[Episode | None], size: int) -> list[Group]:
    """None is a lost episode. One that is left alone goes too: it has no other to be judged by."""
    left = [tuple(filter(None, episodes[at : at + size])) for at in range(0, len(episodes), size)]
    return [Group(members) for members in left if len(members) >= min(size, 2)]
