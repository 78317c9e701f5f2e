"""Your own prompts and answers, with your own reward function."""

from rlenvs.dataset._env import Dataset

__all__ = ["Dataset"]
