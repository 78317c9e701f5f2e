"""Captain a limited-overs cricket side."""

from rlenvs.cricket._env import Cricket

__all__ = ["Cricket"]
