"""Lead a company past its board."""

from rlenvs.boardroom._env import Boardroom

__all__ = ["Boardroom"]
