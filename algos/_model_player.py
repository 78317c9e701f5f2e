"""A language model as a player."""

from collections.abc import Sequence
from dataclasses import dataclass

from algos._game import Game, Reply
from algos._language_model import LanguageModel
from algos._tree import PrefixTree
from algos.sampling import Request, Sampler
from rlenvs import UsageError


@dataclass(frozen=True)
class Decoding:
    constrained: bool
    temperature: float
    top_p: float = 1.0
    max_tokens: int | None = None  # None is the environment's own allowance


@dataclass(frozen=True)
class ModelPlayer:
    model: LanguageModel
    sampler: Sampler
    decoding: Decoding
    caches: int = 1  # the sampler's, each of the tier's `cache_tokens`

    def room_for(self, games: Sequence[Game]) -> int:
        """How many of the first to play on. More would evict each other's past at every turn."""
        if not games[0].turns:
            return len(games)
        tree, replies = PrefixTree(), 0
        for number, game in enumerate(games):
            tree.add(self._encode(game))
            replies += self._max_tokens(game)
            if len(tree) + replies > self.model.hardware.cache_tokens:
                return max(1, number) * self.caches
        return len(games)

    def reply(self, games: Sequence[Game], seeds: Sequence[int]) -> list[Reply]:
        requests, decoding = [], self.decoding
        for game, seed in zip(games, seeds, strict=True):
            grammar = game.dialogue.grammar() if decoding.constrained else None
            settings = (self._max_tokens(game), decoding.temperature, decoding.top_p, grammar)
            requests.append(Request(self.prompt(game), seed, *settings))
        chat, completions = self.model.chat, self.sampler.sample(requests)
        # Without its opening tag, thinking that was cut off would be read as the answer.
        opening = "<think>" if chat.opens_thinking and not decoding.constrained else ""
        return [Reply(opening + chat.decode(each.tokens), each) for each in completions]

    def prompt(self, game: Game) -> tuple[int, ...]:
        prompt = self._encode(game)
        context, reply = self.model.context_tokens, self._max_tokens(game)
        if context and len(prompt) + reply > context:
            raise UsageError(
                f"On turn {len(game.turns) + 1}, a prompt of {len(prompt)} tokens and a reply of "
                f"up to {reply} outgrow the model's context of {context}. Lower "
                "wrappers.history.turns or max_reply_tokens, or use a model with a longer context."
            )
        return prompt

    def _encode(self, game: Game) -> tuple[int, ...]:
        return self.model.chat.encode(game.dialogue.messages())

    def _max_tokens(self, game: Game) -> int:
        return self.decoding.max_tokens or game.env.reply_tokens
