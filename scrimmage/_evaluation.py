"""Every policy plays the same held-out tasks, unaided."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

from algos._attrition import require_most
from algos._game import Arena, Player, play_out
from rlenvs import Task
from rlenvs._chance import derive_seed, episode_seed
from scrimmage._job import Job
from scrimmage._records import EpisodeRecord, Purpose


def held_out_tasks(job: Job) -> list[Task]:
    """The same whatever the run's seed, so that runs can be compared task by task."""
    settings, env = job.settings.eval, job.arena.new_dialogue().env
    tasks = []
    for level in job.levels:
        scenarios: Sequence[str | None] = [None]
        if settings.benchmark:
            scenarios = env.benchmarks(level)[settings.benchmark]
        tasks += [
            Task(level, episode_seed(settings.split, number), scenario)
            for number, scenario in enumerate(islice(cycle(scenarios), settings.episodes))
        ]
    return tasks


def evaluate(
    job: Job,
    policy: str,
    player: Player,
    step: int = 0,
    on_turn: Callable[[int], None] | None = None,
) -> list[EpisodeRecord]:
    """The held-out tasks and, if asked for, each benchmark scenario once."""
    played = _play(job.arena, held_out_tasks(job), player, (policy, "final", step), on_turn=on_turn)
    env, split = job.arena.new_dialogue().env, job.settings.eval.split
    for level in job.levels if job.settings.eval.regression else ():
        for pack, scenarios in env.benchmarks(level).items():
            tasks = [Task(level, episode_seed(split, n), each) for n, each in enumerate(scenarios)]
            played += _play(job.arena, tasks, player, (policy, "benchmark", step), pack)
    return played


def probe(job: Job, policy: str, player: Player, step: int) -> list[EpisodeRecord]:
    tasks = [Task(task.level, task.seed) for task in held_out_tasks(job)]
    return [
        episode
        for name, arena in job.probes.items()
        for episode in _play(arena, tasks, player, (policy, "probe", step), name)
    ]


def validate(job: Job, policy: str, player: Player, step: int = 0) -> list[EpisodeRecord]:
    seeds = [episode_seed("validation", n) for n in range(job.settings.eval.validation_episodes)]
    tasks = [Task(level, seed) for level in job.levels for seed in seeds]
    return _play(job.arena, tasks, player, (policy, "periodic", step))


def _play(
    arena: Arena,
    tasks: Sequence[Task],
    player: Player,
    label: tuple[str, Purpose, int],
    suite: str | None = None,
    on_turn: Callable[[int], None] | None = None,
) -> list[EpisodeRecord]:
    games = [game for game in arena.start_each(tasks) if not game.lost]
    systems = [game.dialogue.messages()[0]["content"] for game in games]
    seeds = [derive_seed("evaluation", game.task.seed) for game in games]
    play_out(games, player, seeds, on_turn=on_turn, may_lose=True)
    lost = len(tasks) - sum(not game.lost for game in games)
    require_most(lost, len(tasks), f"of the {label[0]} policy's evaluation")
    return [
        EpisodeRecord.of(
            game.episode(), *label, system=system, suite=suite, cluster=game.env.cluster
        ).model_copy(update={"lost": lost})
        for game, system in zip(games, systems, strict=True)
        if not game.lost
    ]
