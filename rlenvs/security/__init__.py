"""Contain a supply-chain incident."""

from rlenvs.security._env import Security

__all__ = ["Security"]
