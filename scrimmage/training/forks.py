"""Finding a broken `fork` before training, where it would only give wrong rewards."""

from collections.abc import Iterator
from contextlib import suppress

from algos.rollouts import Branches, EnvFactory
from algos.rollouts.replay import fork_fault, tasks_of
from rlenvs.core.errors import EpisodeLostError
from rlenvs.core.lifetime import closing_envs
from scrimmage.config.job import Job

_EPISODES = 6


def broken_forks(job: Job) -> Iterator[str]:
    """A warning and no refusal, since an environment that never repeats itself also fails."""
    levels: list[str] = []
    for stage in job.stages:
        needs, setup = stage.algorithm.needs, stage.setup
        if needs.forks or (needs.rollouts and isinstance(setup.rollout, Branches)):
            levels += setup.task_sampler.curriculum.levels
    for level in dict.fromkeys(levels):
        if fault := _fault(job.env_factory, level):
            yield fault
            return


def _fault(env_factory: EnvFactory, level: str) -> str | None:
    tasks = tasks_of(level, "train", _EPISODES)
    with closing_envs(), suppress(EpisodeLostError):
        kind = type(env_factory.part(level).new_dialogue().env)
        is_ours = kind.__module__.startswith("rlenvs.")  # tested, and a replay may cost requests
        if not is_ours and (fault := fork_fault(env_factory, tasks)):
            return (
                f"{kind.__name__}.fork failed a check on level {level}, so the rewards of "
                f"branches may be wrong. {fault} mode=audit checks it again."
            )
    return None
