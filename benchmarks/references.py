"""The reference policies' mean scores by level, on validation seeds.

python benchmarks/references.py [LEVEL ...]
"""

import sys
from random import Random
from statistics import fmean

from rlenvs import Task
from rlenvs._chance import episode_seed
from rlenvs.cricket import Cricket

EPISODES = 400


def score(env: Cricket, policy: str, task: Task) -> float:
    act, rng = env.policies()[policy], Random(task.seed)
    env.reset(task)
    for _ in range(env.turn_limit):
        if env.step(act(env, rng)).done:
            return env.score
    env.time_up()
    return env.score


def main() -> None:
    env = Cricket()
    print("| Level |", " | ".join(env.policies()), "|")
    for level in sys.argv[1:] or env.levels:
        tasks = [Task(level, episode_seed("validation", number)) for number in range(EPISODES)]
        means = [fmean(score(env, policy, task) for task in tasks) for policy in env.policies()]
        print(f"| `{level}` |", " | ".join(f"{mean:.2f}" for mean in means), "|", flush=True)


if __name__ == "__main__":
    main()
