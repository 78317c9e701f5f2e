"""mode=eval policy=api: a model behind an OpenAI-compatible endpoint plays the held-out tasks."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveInt, ValidationError
from pydantic.dataclasses import dataclass

from algos._game import Game, ReferencePlayer, Reply
from algos.sampling import Completion
from rlenvs import UsageError
from rlenvs._endpoint import Endpoint, EndpointError
from rlenvs._errors import CHECKED
from scrimmage._building import blaming
from scrimmage._console import progress_bar, say
from scrimmage._evaluation import evaluate, probe
from scrimmage._folder import ANSWERS, RunFolder
from scrimmage._job import Job

POLICY = "api"


@dataclass(frozen=True, config=CHECKED, kw_only=True)
class Api(Endpoint):
    workers: PositiveInt  # requests at once


def settle_api(config: dict[str, Any], typed: Sequence[str]) -> Api | None:
    """Check the `api` settings, and leave in `config` only what will be true of the run."""
    node = config["api"]
    if config["policy"] != POLICY:
        if config.pop("api")["url"] or node["model"]:
            raise UsageError("api.url and api.model are read only by mode=eval policy=api.")
        return None
    if config["mode"] != "eval":
        raise UsageError("policy=api can only be scored. Add mode=eval.")
    if not (node["url"] and node["model"]):
        raise UsageError(
            "policy=api needs the endpoint's URL and its name for the model, "
            "as in api.url=http://127.0.0.1:8000/v1 api.model=NAME."
        )
    if node.keys() & {"key", "api_key", "token"}:
        raise UsageError(
            "A key is never a setting. Put it in the environment variable that api.key_variable "
            "names, which is OPENAI_API_KEY by default."
        )
    if "decoding=constrained" in typed:
        raise UsageError("An endpoint cannot be constrained. Drop decoding=constrained.")
    config["decoding"] = "free"
    with blaming("api"):
        return Api(**node)


class _Kept(BaseModel):
    """A line of api_answers.jsonl."""

    format: Literal[1] = 1
    question: str  # a digest of the messages and the seed
    text: str
    finished: bool


class _Answers:
    """Kept as they come, so that a run which stops does not pay for them again."""

    def __init__(self, path: Path) -> None:
        self._path, self.known = path, dict[str, _Kept]()
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValidationError):  # torn by a crash, and so asked again
                kept = _Kept.model_validate_json(line)
                self.known[kept.question] = kept
        if path.exists() and not path.read_bytes().endswith(b"\n"):
            self._append("")

    def add(self, kept: _Kept) -> None:
        self.known[kept.question] = kept
        self._append(kept.model_dump_json())

    def _append(self, line: str) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")


class _ApiPlayer:
    def __init__(self, api: Api, job: Job, answers: _Answers) -> None:
        self._api, self._settings, self._answers = api, job.settings, answers

    def reply(self, games: Sequence[Game], seeds: Sequence[int]) -> list[Reply]:
        questions = [self._question(game, seed) for game, seed in zip(games, seeds, strict=True)]
        digests = [sha256(json.dumps(each).encode()).hexdigest() for each in questions]
        known = self._answers.known
        new = {key: each for key, each in zip(digests, questions, strict=True) if key not in known}

        def ask(digest: str) -> _Kept:
            return _Kept(question=digest, **self._api.ask(**new[digest])._asdict())

        # Unlike an executor, this pool does not make Ctrl-C wait for requests in flight.
        with ThreadPool(self._api.workers) as pool:
            for kept in pool.imap_unordered(ask, new):
                self._answers.add(kept)
        # An endpoint does not give its tokens, but it says whether it was cut off.
        return [
            Reply(known[key].text, Completion((), (), (), known[key].finished, each["max_tokens"]))
            for key, each in zip(digests, questions, strict=True)
        ]

    def _question(self, game: Game, seed: int) -> Mapping[str, Any]:
        return {
            "messages": game.dialogue.messages(),
            "max_tokens": self._settings.max_reply_tokens or game.env.reply_tokens,
            "temperature": self._settings.eval.temperature,
            "seed": seed,
        }


def evaluate_api(job: Job, api: Api, folder: RunFolder) -> dict[str, int]:
    """Play the endpoint and then the reference policies. Returns what it took."""
    answers = _Answers(folder.path / ANSWERS)
    player, reused = _ApiPlayer(api, job, answers), len(answers.known)
    count = job.settings.eval.episodes * len(job.levels)
    try:
        with progress_bar(f"Evaluating {api.model}", count) as advance:
            played = evaluate(job, POLICY, player, on_turn=advance) + probe(job, POLICY, player, 0)
    except EndpointError:
        if answers.known:
            say(
                f"Nothing is scored, but {len(answers.known)} answers are kept. "
                f"To go on from them, run the same command with hydra.run.dir={folder.path}"
            )
        raise
    folder.add_episodes(played)
    for name in job.arena.new_dialogue().env.policies():
        folder.add_episodes(evaluate(job, name, ReferencePlayer(name)))
    sent, retries = api.counts["requests"], api.counts["retries"]
    say(
        f"{sent} requests, with {retries} retries." + f" {reused} answers were kept." * (reused > 0)
    )
    return {"sent": sent, "retries": retries, "reused": reused}
