"""Playing an episode again, to see whether its environment repeats it."""

from collections.abc import Sequence
from hashlib import sha256
from random import Random

from algos.rollouts.runner import BaselineAgent, EnvFactory, EpisodeRunner, Reply, run_episodes
from rlenvs import Task
from rlenvs.seeding import Split, episode_seed


def tasks_of(level: str, split: Split, count: int) -> list[Task]:
    return [Task(level, episode_seed(split, number)) for number in range(count)]


def fingerprint(runner: EpisodeRunner) -> str:
    turns = [
        (turn.observation, turn.reply, sorted(turn.components.items())) for turn in runner.turns
    ]
    return sha256(ascii([runner.dialogue.messages()[0], turns]).encode()).hexdigest()


def fork_fault(env_factory: EnvFactory, tasks: Sequence[Task]) -> str | None:
    """What is wrong with the environment's forks, if random episodes show anything."""

    def start(task: Task) -> EpisodeRunner:
        runner = env_factory.start(task)
        runner.held_out = True  # so that no judge is asked
        return runner

    originals = [*map(start, tasks)]
    run_episodes(originals, BaselineAgent("random"), [task.seed for task in tasks])
    for original in originals:
        replies = [Reply(turn.reply) for turn in original.turns]
        cut = Random(original.task.seed).randrange(len(replies))
        runner = _replayed(start(original.task), replies[:cut])
        twin, others = runner.fork(), [runner.fork(), runner.fork(chance=1)]
        run_episodes(others, BaselineAgent("random"), [1, 2])
        if fingerprint(_replayed(runner, replies[cut:])) != fingerprint(original):
            return "Stepping a fork changed the original. Copy all mutable state."
        if fingerprint(_replayed(twin, replies[cut:])) != fingerprint(original):
            return "A fork did not replay the same random events, or shares state."
    return None


def _replayed(runner: EpisodeRunner, replies: Sequence[Reply]) -> EpisodeRunner:
    for reply in replies:
        if runner.ending is None:
            runner.step(reply)
    return runner
