"""TextArena's games: Guertler et al. 2025, https://arxiv.org/abs/2504.11442"""

import random
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from pydantic import ImportString, PositiveInt, validate_call

from rlenvs.core.actions import Option
from rlenvs.core.env import Env, Step, Task
from rlenvs.core.errors import CHECKED, MachineError, UsageError, require_known
from rlenvs.seeding import derive_seed, episode_seed, number_of
from rlenvs.suites.moves import USUAL_MAX_STEPS, Move, move_names, turn_limit_for
from rlenvs.suites.packages import GlobalRandomState, require_package

_LISTED = re.compile(r"(?im)^(?:available|valid) moves:(.*)")
_MOVE = re.compile(r"\[[^\[\]]+\]")
_MUST_PASS = re.compile(r"(?im)^no valid moves")
_MOST_DEALS = 100
_MOST_IN_A_ROW = 200
_UNSCORED = {  # games in which a reward of 1 is not a win
    "BanditEnv": "is the regret, so it rises with worse play",
    "KlondikeEnv": "is a count of cards",
    "SetEnv": "is a count of sets",
}


class TextArena(Env):
    """`score` is 1 for a win, 0.5 for a draw with an opponent, and otherwise 0."""

    reply_tokens = 128

    @validate_call(config=CHECKED)
    def __init__(
        self,
        id: str,
        *,
        kwargs: dict[str, Any] | None = None,
        moves: list[str | int] | None = None,
        opponent: ImportString[Callable[[str], str]] | None = None,
        partial_credit: bool = False,
        max_steps: PositiveInt | None = None,
    ) -> None:
        """`opponent` replies to all that it has been shown. With none, it moves at random."""
        self._package, self._id = require_package("textarena"), id.removesuffix("-raw")
        self._kwargs, self._opponent, self._partial_credit = kwargs or {}, opponent, partial_credit
        registered = self._package.envs.registration.ENV_REGISTRY
        games = [each.removesuffix("-raw") for each in registered if each.endswith("-raw")]
        require_known("TextArena game", self._id, games)
        names = move_names(moves, "env.moves") if moves else ()
        self._fixed_moves = [each if _MOVE.fullmatch(each) else f"[{each}]" for each in names]
        with GlobalRandomState(0).active():
            self._players = self._count_players()
            self._read()
        if reason := _UNSCORED.get(type(self._game).__name__):
            raise UsageError(f"The reward of {id} {reason}. It cannot be scored from 0 to 1.")
        # A game's own limit does not count the invalid move that it allows before each valid one.
        own_limit = self._game.state.max_turns
        self._max_steps = max_steps or (2 * own_limit + 2 if own_limit else USUAL_MAX_STEPS)
        self.turn_limit = turn_limit_for(self._max_steps)
        self.actions = (Move,) if self._moves else ()
        if self._players == 2 and not (opponent or self._moves):
            raise UsageError(
                f"{id} lists no moves for a random opponent. Give env.moves, or env.opponent."
            )

    def reset(self, task: Task) -> str:
        self._random, self._steps, self.score = GlobalRandomState(task.seed), 0, 0.0
        self._seat, seed = number_of(task.seed) % self._players, task.seed
        with self._random.active():
            for _ in range(_MOST_DEALS):
                self._start(self._players, seed)
                if not self._play_opponent():
                    self.instructions = self._prompts[self._seat]
                    return self._news
                seed = episode_seed(task.split, derive_seed(seed))
        raise UsageError(f"{self._id} keeps ending before the model's first turn.")

    def options(self) -> Sequence[Option]:
        return [Option(Move, move=self._legal())] if self.actions else []

    def step(self, action: Move | str) -> Step:
        self._steps += 1
        with self._random.active():
            reply = action if isinstance(action, str) else action.move
            if not (self._play(reply) or self._play_opponent()):
                return Step(self._news, truncated=self._steps == self._max_steps)
            rewards, info = self._game.close()
        self.score = self._score(rewards, info)
        return Step("", done=True, commentary=str(info[self._seat].get("reason", "")))

    def state_key(self) -> str:
        """An observation may be only a hint, which means little without the earlier ones."""
        return "\n".join(self._shown[self._seat])

    def _count_players(self) -> int:
        """A game says how many players it takes only by refusing other numbers."""
        for players in (1, 2):
            try:
                self._start(players, 0)
                # Some games for several accept one player too, and then never end a round.
                if players == 2 or isinstance(self._game.state, self._package.SinglePlayerState):
                    return players
            except SyntaxError as error:
                raise MachineError(
                    f"TextArena's code for {self._id} needs a newer Python than this: {error}"
                ) from error
            except (AssertionError, ValueError) as error:
                refusal = error
        raise UsageError(f"{self._id} takes neither one player nor two: {refusal}")

    def _start(self, players: int, seed: int) -> None:
        # The default wrapper would repeat the whole history in every observation.
        self._game = self._package.make(f"{self._id}-raw", **self._kwargs)
        self._game.reset(num_players=players, seed=seed)
        self._prompts, self._shown = [""] * players, [list[str]() for _ in range(players)]

    def _read(self) -> None:
        """Take the messages for the player to move, but for their own replies and stale boards."""
        self._mover, messages = self._game.get_observation()
        kinds = self._package.ObservationType
        news, board = [], ""
        for sender, text, kind in messages:
            if not isinstance(kind, kinds):  # a few games echo a reply with its fields out of order
                continue
            if kind is kinds.PROMPT and not self._shown[self._mover]:
                self._prompts[self._mover] = f"{self._prompts[self._mover]}\n{text}".strip()
            elif kind is kinds.GAME_BOARD:
                board = text
            elif kind is not kinds.PLAYER_ACTION:
                news.append(text)
            elif sender != self._mover:
                news.append(f"Player {sender}: {text}")
        self._news = "\n".join([*news, board]).strip() or "Your move."
        self._shown[self._mover].append(self._news)
        listed = _MOVE.findall("".join(_LISTED.findall(board)))
        passing = ["[pass]"] if _MUST_PASS.search(board) else []
        self._moves = self._fixed_moves or list(dict.fromkeys(listed)) or passing

    def _legal(self) -> list[str]:
        if not self._moves:
            raise UsageError(f"{self._id} lists no moves on this turn. Give them in env.moves.")
        return self._moves

    def _play(self, reply: str) -> bool:
        self._shown[self._mover].append(reply)
        return bool(self._game.step(reply)[0])

    def _play_opponent(self) -> bool:
        """Go on to the model's next turn. Returns whether the game ended first."""
        self._read()
        for _ in range(_MOST_IN_A_ROW):
            if self._mover == self._seat:
                return False
            shown = "\n".join([self._prompts[self._mover], *self._shown[self._mover]])
            reply = self._opponent(shown) if self._opponent else self._random_move()
            if self._play(reply):
                if self._game.state.game_info[self._mover]["invalid_move"]:
                    raise UsageError(
                        f"The opponent forfeited {self._id} by the invalid move {reply!r:.80}, "
                        "which is no win for the model. Give an env.opponent that plays legally."
                    )
                return True
            self._read()
        raise UsageError(
            f"{self._id} is stuck: the opponent has made {_MOST_IN_A_ROW} moves in a row, "
            f"the last of them {reply!r:.80}. Choose another env.id or env.opponent."
        )

    def _random_move(self) -> str:
        """Some of `env.moves` may be invalid on this turn, so each is tried on a copy."""
        for move in random.sample(self._legal(), len(self._moves)):
            trial = deepcopy(self._game)
            trial.step(move)
            if not (trial.state.error_count or trial.state.game_info[self._mover]["invalid_move"]):
                break
        return move

    def _score(self, rewards: dict[int, float], info: dict[int, Any]) -> float:
        own = rewards[self._seat]
        if info[self._seat]["invalid_move"]:  # TextArena would still give partial credit
            return 0.0
        if self._players == 2:
            other = rewards[1 - self._seat]
            return 0.5 if own == other else float(own > other)
        return min(1.0, max(0.0, own)) if self._partial_credit else float(own >= 1)
