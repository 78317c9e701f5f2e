"""The plain settings of a run, checked. Their defaults are in conf/config.yaml."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from rlenvs._errors import CHECKED

_EnoughForAnInterval = Annotated[int, Field(ge=2)]


@dataclass(frozen=True, config=CHECKED)
class TrainSettings:
    steps: PositiveInt
    save_every: PositiveInt
    temperature: PositiveFloat
    top_p: Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True, config=CHECKED)
class EvalSettings:
    episodes: _EnoughForAnInterval
    temperature: NonNegativeFloat
    split: Literal["test", "validation"]
    benchmark: str | None
    every: PositiveInt | None
    validation_episodes: _EnoughForAnInterval


@dataclass(frozen=True, config=CHECKED)
class LoggerSettings:
    tensorboard: bool


@dataclass(frozen=True, config=CHECKED)
class Settings:
    mode: Literal["train", "eval", "play"]
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    level: str
    policy: str
    decoding: Literal["constrained", "free"]
    max_reply_tokens: PositiveInt | None
    train: TrainSettings
    eval: EvalSettings
    logger: LoggerSettings
