"""Every policy plays the same held-out tasks, unaided."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

from algos._game import Player, play_out
from rlenvs import Task
from rlenvs._chance import derive_seed, episode_seed
from scrimmage._job import Job
from scrimmage._records import EpisodeRecord, Purpose


def held_out_tasks(job: Job, purpose: Purpose) -> list[Task]:
    """The same whatever the run's seed, so that runs can be compared task by task."""
    settings, level = job.settings.eval, job.settings.level
    if purpose == "periodic":
        count = settings.validation_episodes
        return [Task(level, episode_seed("validation", number)) for number in range(count)]
    scenarios: Sequence[str | None] = [None]
    if settings.benchmark:
        scenarios = job.arena.new_dialogue().env.benchmarks(level)[settings.benchmark]
    return [
        Task(level, episode_seed(settings.split, number), scenario)
        for number, scenario in enumerate(islice(cycle(scenarios), settings.episodes))
    ]


def evaluate(
    job: Job,
    policy: str,
    player: Player,
    purpose: Purpose,
    step: int = 0,
    on_turn: Callable[[int], None] | None = None,
) -> list[EpisodeRecord]:
    games = [job.arena.start(task) for task in held_out_tasks(job, purpose)]
    systems = [game.dialogue.messages()[0]["content"] for game in games]
    seeds = [derive_seed("evaluation", game.task.seed) for game in games]
    play_out(games, player, seeds, on_turn=on_turn)
    return [
        EpisodeRecord.of(game.episode(), system, policy, purpose, step)
        for game, system in zip(games, systems, strict=True)
    ]
