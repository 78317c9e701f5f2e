"""mode=fetch: download all that a run needs, for a machine that is offline."""

from scrimmage._console import say
from scrimmage._job import Job


def fetch(job: Job) -> None:
    if job.model:
        job.model._fetch()
    job.arena.new_dialogue().env.fetch()
    what = f"{job.model.name} and " if job.model else ""
    say(f"All that {what}env={job.choices['env']} need is cached. HF_HUB_OFFLINE=1 will work.")
