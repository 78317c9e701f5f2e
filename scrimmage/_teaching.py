"""The demonstrations that the `demos` settings ask for, and mode=demos."""

from itertools import islice
from pathlib import Path

from algos._course import Course
from algos._demos import Demo, demonstrate, read_demos
from rlenvs import Task, UsageError
from scrimmage._console import say
from scrimmage._files import write_text
from scrimmage._job import Job
from scrimmage._settings import DemoSettings

_USUAL_EPISODES = 100


def gather_demos(settings: DemoSettings, course: Course, turns_needed: int) -> list[Demo]:
    if settings.file:
        games = {level: course.arena.start(Task(level, 0)) for level in course.curriculum.levels}
        systems = {level: game.dialogue.messages()[0]["content"] for level, game in games.items()}
        return read_demos(Path(settings.file).expanduser(), systems)
    played = demonstrate(course, settings.policy, settings.episodes, settings.max_turns)
    return list(played if settings.episodes else islice(played, turns_needed))


def write_demos(job: Job, path: Path) -> None:
    settings, file = job.settings, path / "demos.jsonl"
    if settings.demos.file:
        raise UsageError("demos.file is for reading. mode=demos writes into hydra.run.dir.")
    if file.exists():
        raise UsageError(f"{file} exists already. Choose another hydra.run.dir.")
    policy = settings.demos.policy if settings.policy == "model" else settings.policy
    episodes = settings.demos.episodes or _USUAL_EPISODES
    played = demonstrate(job.course, policy, episodes, settings.demos.max_turns)
    rows = [f"{demo.as_row()}\n" for demo in played]
    path.mkdir(parents=True, exist_ok=True)
    write_text(file, "".join(rows))
    say(f"Wrote {len(rows)} turns from {episodes} episodes of {policy} to {file}")
