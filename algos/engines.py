"""What can carry out an RL algorithm in place of the native learner."""

from typing import Any

__all__ = ["Trl"]


class Trl:
    """TRL's stock GRPOTrainer. `settings` go to its GRPOConfig."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
