"""The audit's checks of an environment's mechanics. Each gives a verdict and the reason."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from algos.rollouts.replay import fingerprint, fork_fault, tasks_of
from algos.rollouts.runner import BaselineAgent, EnvFactory, EpisodeRunner, run_episodes
from rlenvs import Env, Task
from rlenvs.seeding import Split
from scrimmage.config.instantiate import env_factory_from

_REPLAYED = 6
_COMPARED = 30
_COINCIDENCES = 3  # held-out episodes that may repeat training ones by chance


class Check(NamedTuple):
    passed: bool | None  # None if it could not be tested
    detail: str


def _run_policy(
    env_factory: EnvFactory, tasks: Sequence[Task], policy: str, *, same_policy_seed: bool = False
) -> list[EpisodeRunner]:
    """With `same_policy_seed`, the episodes differ only because their tasks do."""
    runners = [env_factory.start(task) for task in tasks]
    run_episodes(
        runners, BaselineAgent(policy), [0 if same_policy_seed else task.seed for task in tasks]
    )
    return runners


def _fingerprints(env_factory: EnvFactory, level: str, order: int = 1) -> list[str]:
    """Running in reverse order exposes episodes that share a generator or other state."""
    tasks = tasks_of(level, "validation", _REPLAYED)[::order]
    policies = env_factory.start(tasks[0]).env.policies()
    return [
        fingerprint(runner)
        for name in policies
        for runner in _run_policy(env_factory, tasks, name)[::order]
    ]


def same_seed(env_factory: EnvFactory, level: str, config: dict[str, Any]) -> Check:
    here = _fingerprints(env_factory, level)
    if here != _fingerprints(env_factory, level, order=-1):
        return Check(
            False, "A seed gave two episodes. Draw from Random(task.seed), and share no state."
        )
    if remote := sys.modules.get("rlenvs.remote._env"):
        remote.disconnect()  # its server may have room for only one session
    hashing = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    other = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps(config),
        env=os.environ | {"PYTHONHASHSEED": hashing, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    if here != json.loads(other.stdout.splitlines()[-1]):
        return Check(
            False, "A seed gave another episode in another process. Avoid hash() and set order."
        )
    return Check(True, f"{len(here)} episodes were the same in another process.")


def forks(env_factory: EnvFactory, level: str) -> Check:
    tasks = tasks_of(level, "validation", _REPLAYED)
    if type(env_factory.start(tasks[0]).env).fork is Env.fork:
        return Check(None, "The environment does not fork.")
    fault = fork_fault(env_factory, tasks)
    return Check(not fault, fault or "Forks were independent and replayed the same random events.")


def only_random_text(env: Env) -> bool:
    """Random text is seldom a valid move, so a check that relies on it is inconclusive."""
    return not env.actions and len(env.policies()) == 1


def disjoint_seeds(env_factory: EnvFactory, level: str) -> Check:
    env = env_factory.start(Task(level, 0)).env
    policy = "scripted" if not env.actions and "scripted" in env.policies() else "random"

    def episodes_of(split: Split) -> list[EpisodeRunner]:
        return _run_policy(
            env_factory, tasks_of(level, split, _COMPARED), policy, same_policy_seed=True
        )

    training = episodes_of("train")
    validation = _check_disjoint(training, episodes_of("validation"), "validation")
    if validation.passed is False:
        return validation
    test = _check_disjoint(training, episodes_of("test"), "test")
    return validation if test.passed and not validation.passed else test


def _check_disjoint(
    training: Sequence[EpisodeRunner], held_out: Sequence[EpisodeRunner], split: Split
) -> Check:
    clusters = [{runner.env.cluster for runner in runners} for runners in (training, held_out)]
    if shared := (clusters[0] & clusters[1]) - {None}:
        return Check(False, f"Training and {split} share the cluster {min(map(str, shared))}.")
    seen = set(map(fingerprint, training))
    repeats = sum(fingerprint(runner) in seen for runner in held_out)
    detail = f"{repeats} of {_COMPARED} {split} episodes were among {_COMPARED} training ones."
    if len(seen) == 1 and repeats == _COMPARED:
        if only_random_text(training[0].env):
            return Check(None, "Random text cannot tell the seeds apart. Add a scripted policy.")
        return Check(False, "Every seed gave the same episode. Draw the scenario from the seed.")
    if repeats >= _COMPARED - 2 and len(seen) >= _COMPARED // 2:
        return Check(False, detail)
    if repeats > _COINCIDENCES:
        reason = "Either there are few scenarios, or this play does not tell them apart."
        return Check(None, f"{detail} {reason}")
    return Check(True, detail)


if __name__ == "__main__":
    settings = json.load(sys.stdin)
    print(f"\n{json.dumps(_fingerprints(env_factory_from(settings), settings['level']))}")
