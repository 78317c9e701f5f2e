"""Everything that a run needs, as objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from algos._course import Course
from algos._game import Arena
from algos.engines import Trl
from algos.hardware import Hardware
from algos.rollouts import Branches, Episodes
from scrimmage._records import Launch
from scrimmage._settings import Settings

if TYPE_CHECKING:  # these load torch
    from algos.models import Model
    from algos.trainers import PolicyGradient, Supervised
    from scrimmage._api import Api


@dataclass(frozen=True)
class Stage:
    """A stretch of training with one algorithm. The weights carry on from the stage before."""

    name: str
    algo: str
    algorithm: "PolicyGradient | Supervised"
    course: Course
    rollout: Episodes | Branches
    steps: int  # its share of train.steps, which a supervised algorithm may overrule
    engine: Trl | None = None  # None is the native learner


@dataclass(frozen=True)
class Job:
    settings: Settings
    launch: Launch
    course: Course  # of the first stage
    levels: list[str]  # to evaluate on
    arena: Arena
    probes: Mapping[str, Arena]
    hardware: Hardware
    model: "Model | None"  # None when a person or a reference policy plays
    stages: list[Stage]
    config: dict[str, Any]  # only to be stored in the run folder
    api: "Api | None" = None  # for policy=api

    @property
    def choices(self) -> Mapping[str, str]:
        return self.launch.choices
