"""What a run folder stores. A change of meaning here needs a new FORMAT and a migration."""

from typing import Literal, Self

from pydantic import BaseModel

from algos.episodes import Episode

FORMAT = 1

Purpose = Literal["final", "periodic"]


class TurnRecord(BaseModel):
    observation: str
    reply: str
    commentary: str
    fault: str | None
    reward: float
    components: dict[str, float]


class EpisodeRecord(BaseModel):
    """A line of episodes.jsonl."""

    policy: str
    purpose: Purpose
    step: int
    level: str
    seed: int
    scenario: str | None
    score: float
    ending: str
    metrics: dict[str, float]
    cut_off_replies: int
    system_prompt: str
    turns: list[TurnRecord]

    @classmethod
    def of(cls, episode: Episode, system: str, policy: str, purpose: Purpose, step: int) -> Self:
        assert episode.score is not None, "evaluation plays every episode to its end"
        completions = [turn.completion for turn in episode.turns if turn.completion]
        return cls(
            policy=policy,
            purpose=purpose,
            step=step,
            **vars(episode.task),
            score=episode.score,
            ending=str(episode.ending),
            metrics=episode.metrics,
            cut_off_replies=sum(not each.finished for each in completions),
            system_prompt=system,
            turns=[TurnRecord.model_validate(each, from_attributes=True) for each in episode.turns],
        )


class Estimate(BaseModel):
    mean: float
    ci95: tuple[float, float]
    n: int


class Score(Estimate):
    format_rate: float
    cut_off_rate: float
    metrics: dict[str, float]


class Difference(Estimate):
    p: float  # paired t
    p_wilcoxon: float
    p_mann_whitney: float
    cohens_d: float | None  # None if every pair differs by the same non-zero amount
    win_rate: float
    tie_rate: float


class Summary(BaseModel):
    format: int = FORMAT
    status: Literal["running", "finished", "interrupted", "failed"] = "running"
    error: str | None = None
    mode: str
    env: str
    level: str  # evaluated on
    train_levels: list[str] = []
    algo: str | None
    model: str | None
    decoding: str
    split: str
    benchmark: str | None
    seed: int
    steps: int = 0
    scores: dict[str, Score] = {}
    paired: dict[str, Difference] = {}
    verdict: str = ""
    warnings: list[str] = []
