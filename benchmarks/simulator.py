"""Cricket's steps a second, observation text and resets included.

python benchmarks/simulator.py
"""

from random import Random
from statistics import median
from time import perf_counter

from rlenvs import Action, Task
from rlenvs.cricket import Cricket

CASES = {"chase": 1000, "defend": 600, "overs_2": 400, "overs_20": 40}  # episodes of each level
REPEATS = 5


def record(env: Cricket, level: str, episodes: int) -> list[tuple[Task, list[Action]]]:
    """Play at random. This also solves the level, which a process does once."""
    games, policy = [], env.policies()["random"]
    for seed in range(episodes):
        task, rng, done = Task(level, seed), Random(seed), False
        actions: list[Action] = []
        env.reset(task)
        while not done:
            actions.append(policy(env, rng))
            done = env.step(actions[-1]).done
        games.append((task, actions))
    return games


def replay(env: Cricket, games: list[tuple[Task, list[Action]]]) -> float:
    began = perf_counter()
    for task, actions in games:
        env.reset(task)
        for action in actions:
            env.options()
            env.step(action)
    return sum(len(actions) for _, actions in games) / (perf_counter() - began)


def main() -> None:
    print("level      tools  steps/s  first reset")
    for level, episodes in CASES.items():
        for env, tools in ((Cricket(tools="core"), "core"), (Cricket(tools="all"), "all")):
            began = perf_counter()
            env.reset(Task(level, 0))
            first = perf_counter() - began
            games = record(env, level, episodes)
            rate = median(replay(env, games) for _ in range(REPEATS))
            print(f"{level:10} {tools:5} {rate:8,.0f} {first:10.2f} s")


if __name__ == "__main__":
    main()
