"""Environments, and the interface for writing one. Modules that begin with `_` are private."""

from rlenvs._actions import Action, Option
from rlenvs._env import Components, Env, Policy, Step, Task
from rlenvs._errors import UsageError

__all__ = ["Action", "Components", "Env", "Option", "Policy", "Step", "Task", "UsageError"]
