"""Shortcuts for playing the security environment."""

from importlib.resources import files
from random import Random

import yaml

from rlenvs import Task
from rlenvs._chance import episode_seed
from rlenvs.rewards import RewardComposer
from rlenvs.security import Security

WAYS = ("turns", "plan")


def started(level, number, way="turns", **settings):
    env = Security(**settings)
    observation = env.reset(Task(level, episode_seed("validation", number)))
    return env, env.brief() if way == "plan" else observation


def finish(env, policy, seed=0):
    """Play to the end, and return the calls that were made."""
    calls, rng = [], Random(seed)
    while env._case.steps_left:
        calls.append(policy(env, rng))
        if env.step(calls[-1]).done:
            return calls
    env.time_up()
    return calls


def is_legal(action, env):
    offered = (option for option in env.options() if option.action is type(action))
    return any(option._objection(action) is None for option in offered)


def composer(preset):
    text = (files("conf") / "reward" / "presets" / preset / "security.yaml").read_text()
    settings = yaml.safe_load(text)
    weights = {"score": 1.0, "invalid": -0.1} | settings.pop("weights")
    return RewardComposer(weights, **settings)
