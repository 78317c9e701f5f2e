"""Find the bug, fix it, and convince the author."""

from rlenvs.code_review._env import CodeReview

__all__ = ["CodeReview"]
