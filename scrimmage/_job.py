"""Everything that a run needs, as objects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from algos._game import Arena
from algos.curricula import Curriculum
from algos.hardware import Hardware
from algos.rollouts import Branches, Episodes
from scrimmage._settings import Settings

if TYPE_CHECKING:  # these load torch
    from algos.models import Model
    from algos.trainers import PolicyGradient


@dataclass(frozen=True)
class Training:
    name: str
    algorithm: "PolicyGradient"
    curriculum: Curriculum
    rollout: Episodes | Branches


@dataclass(frozen=True)
class Job:
    settings: Settings
    env_name: str
    arena: Arena
    hardware: Hardware
    model: "Model | None"  # None when a person or a reference policy plays
    training: Training | None
    config: dict[str, Any]  # only to be stored in the run folder
