"""Manage a software team through a sprint, or a project of six."""

from rlenvs.sprint._env import Sprint

__all__ = ["Sprint"]
