"""Rewards of your own. From this folder: `scrimmage env=sums reward=terse`."""

import re

from rlenvs import Env


def last_number(reply: str, answer: str) -> bool:
    """A dataset's reward function."""
    return re.findall(r"\d+", reply)[-1:] == [answer]


def words(observation: str, reply: str, env: Env) -> float:
    """A reward component, for any environment."""
    return len(reply.split())
