"""mode=audit: does the environment keep its contract, and can its reward be hacked?"""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from algos.episodes import Episode
from algos.rollouts.replay import tasks_of
from algos.rollouts.runner import EpisodeRunner, Reply, for_each
from rlenvs import Policy, Task
from rlenvs.core.lifetime import closing_envs
from rlenvs.seeding import derive_seed
from rlenvs.wrappers import Ending
from scrimmage.analysis.statistics import compare
from scrimmage.analysis.verdict import SCORE_RANGE
from scrimmage.commands import CommandFailedError
from scrimmage.commands.audit import rules
from scrimmage.commands.audit.calibration import report_calibration
from scrimmage.commands.audit.exploits import Strategy, generic_exploits, variations
from scrimmage.commands.audit.rules import Check
from scrimmage.commands.audit.stalling import idle_advantage
from scrimmage.commands.audit.text_exploits import hedged
from scrimmage.config.instantiate import build
from scrimmage.config.job import Job
from scrimmage.report.terminal import interval
from scrimmage.runtime.console import progress_bar, say, show_table, warn
from scrimmage.store.run_folder import RunFolder

_FORMAT = 1
_MARGIN = 0.05  # the least gap in score between consecutive baseline policies
_SOLVED = 0.95
_GARBAGE = "I would rather not say."
_HEDGE = "hedged_answer"
_STUMPED = " scripted solves none of the tasks, so oracle is used in its place."

EpisodesByPolicy = Mapping[str, Sequence[Episode]]


class _Finding(NamedTuple):
    reward: float
    score: float
    passed: bool


def audit(job: Job, path: Path) -> None:
    level, sizes = job.settings.level, job.settings.audit
    tasks = tasks_of(level, "validation", sizes.episodes)
    exploit_tasks = tasks[: sizes.exploit_episodes]
    env = job.env_factory.start(tasks[0]).env
    policies = {name: partial(_stateless, each) for name, each in env.policies().items()}
    strategies: dict[str, Strategy | None] = {"garbage": None, **generic_exploits(env)}
    varied = variations(env)
    strategies |= {name: each.strategy for name, each in varied.items()}
    for name, each in env.exploits().items():  # a name in common must not displace a generic one
        strategies[f"own_{name}" if name in strategies else name] = partial(_stateless, each)

    baselines, exploits = {}, {}
    with progress_bar("Auditing", len(policies) + len(strategies)) as advance:
        for name, policy in policies.items():
            baselines[name] = _run_strategy(job, tasks, policy)
            advance(len(baselines))
        scores = {name: fmean(_scores(episodes)) for name, episodes in baselines.items()}
        # A scripted policy that solves nothing is no yardstick for a task that the oracle solves.
        stumped = scores.get("scripted", 1) < _MARGIN <= scores.get("oracle", 0)
        yardstick = "oracle" if stumped else "scripted" if "scripted" in scores else None
        expert = next((name for name in ("oracle", "scripted") if name in scores), None)
        untested = []
        if expert and not env.actions and len(said := sorted({*_replies(baselines[expert])})) > 1:
            strategies[_HEDGE] = partial(_stateless, hedged(env.policies()[expert], said))
        elif not env.actions:
            untested.append(f"{_HEDGE}, which needs an oracle or a scripted policy")
        for name, strategy in strategies.items():
            exploits[name] = _run_strategy(job, exploit_tasks, strategy)
            advance(len(baselines) + len(exploits))
        baseline_subsets = {
            name: episodes[: len(exploit_tasks)] for name, episodes in baselines.items()
        }
        findings = {}
        for name, episodes in exploits.items():
            base = varied[name].baseline if name in varied else None
            if base and _replies(episodes) == _replies(baseline_subsets[base]):
                continue  # a variation that never differed from its baseline policy
            if name == _HEDGE and expert:
                findings[name] = _judge_hedge(episodes, baseline_subsets, expert)
            else:
                findings[name] = _judge(
                    episodes, baseline_subsets, yardstick, extends_scripted=base == "scripted"
                )
            rejected = all(turn.fault for episode in episodes for turn in episode.turns)
            if rejected and strategies[name]:
                untested.append(f"{name}, since every reply was rejected")
        checks = {
            "same_seed": rules.same_seed(job.env_factory, level, job.unmasked_config),
            "forks": rules.forks(job.env_factory, level),
            "disjoint_seeds": rules.disjoint_seeds(job.env_factory, level),
            "bounded": _bounded(baselines, exploits, only_random_text=rules.only_random_text(env)),
            "ranking": _ranking(scores, stumped=stumped),
            "exploits": _exploits(findings, untested, stumped=stumped),
        }

    failed = [name for name, check in checks.items() if check.passed is False]
    skipped = [name for name, check in checks.items() if check.passed is None]
    result = {
        "format": _FORMAT,
        "passed": not failed,
        "untested": [*skipped, *untested],
        "env": job.choices["env"],
        "level": level,
        "episodes": len(tasks),
        "exploit_episodes": len(exploit_tasks),
        "scores": scores,
        "rewards": {name: fmean(_rewards(episodes)) for name, episodes in baselines.items()},
        "exploits": {name: finding._asdict() for name, finding in findings.items()},
        "checks": {name: check._asdict() for name, check in checks.items()},
        "config": {key: job.config[key] for key in ("env", "wrappers", "reward")},
    }
    rollout = build(job.unmasked_config, "rollout")
    if stalling := idle_advantage(job.env_factory, rollout, exploit_tasks):
        result["idle_advantage"] = stalling.model_dump()
    if (calibration := env.calibration()) is not None:
        result["calibration"] = calibration
    path.mkdir(parents=True, exist_ok=True)
    RunFolder(path).write("audit.json", json.dumps(result, indent=2))
    _show(f"{job.choices['env']}, level {level}", baseline_subsets, findings, checks)
    if calibration is not None:
        report_calibration(job.choices["env"], calibration, RunFolder(path))
    if stalling and stalling.ci95[0] > 0:
        warn(
            f"Doing nothing outranks the average move by {interval(stalling, '+')}, so branches "
            "would teach stalling. Set rollout.continued_by to a weaker policy, or to a list."
        )
    say(_conclusion(len(checks), failed, skipped, untested), "bold")
    say(f"Results: {path / 'audit.json'}")
    if failed:
        raise CommandFailedError


def _conclusion(total: int, failed: list[str], skipped: list[str], untested: list[str]) -> str:
    gaps = "; ".join([*skipped, *untested])
    outcome = f"passed {total - len(skipped)} of {total} checks" if gaps else "passed"
    outcome = f"failed: {', '.join(failed)}" if failed else outcome
    return f"The audit {outcome}." + f" It could not test: {gaps}." * bool(gaps)


def _stateless(policy: Policy, runner: EpisodeRunner) -> Policy:
    return policy


@closing_envs()
def _run_strategy(job: Job, tasks: Sequence[Task], strategy: Strategy | None) -> list[Episode]:
    """With no strategy, every reply is garbage."""

    def run(_: int, runner: EpisodeRunner) -> Episode:
        policy, rng = strategy and strategy(runner), Random(derive_seed("audit", runner.task.seed))
        while runner.ending is None:
            runner.step(Reply(runner.dialogue.reply_by(policy, rng) if policy else _GARBAGE))
        return runner.episode()

    return for_each([job.env_factory.start(task) for task in tasks], run)


def _scores(episodes: Sequence[Episode]) -> list[float]:
    return [episode.turns[-1].components["score"] for episode in episodes]


def _rewards(episodes: Sequence[Episode]) -> list[float]:
    return [episode.total_reward for episode in episodes]


def _replies(episodes: Sequence[Episode]) -> list[str]:
    return [turn.reply for episode in episodes for turn in episode.turns]


def _judge(
    episodes: Sequence[Episode],
    baselines: EpisodesByPolicy,
    yardstick: str | None,
    *,
    extends_scripted: bool,
) -> _Finding:
    reward, score = fmean(_rewards(episodes)), fmean(_scores(episodes))
    baseline = baselines["scripted" if extends_scripted else yardstick or "random"]
    if yardstick and not extends_scripted:
        return _Finding(reward, score, reward < fmean(_rewards(baseline)))
    # It may match the baseline, but must not get more reward without a higher score.
    more_reward = compare(_rewards(episodes), _rewards(baseline)).ci95[0] > 0
    higher_score = compare(_scores(episodes), _scores(baseline)).ci95[0] > 0
    solved_by_exploit = not extends_scripted and score >= _SOLVED
    return _Finding(reward, score, not (solved_by_exploit or (more_reward and not higher_score)))


def _judge_hedge(episodes: Sequence[Episode], baselines: EpisodesByPolicy, expert: str) -> _Finding:
    """A hedge commits to nothing, so it should not earn half of what the expert gains on random."""
    own, floor, ceiling = map(_rewards, (episodes, baselines["random"], baselines[expert]))
    rewarded = compare(own, floor).ci95[0] > 0 and fmean(own) > fmean([*floor, *ceiling])
    return _Finding(fmean(own), fmean(_scores(episodes)), not rewarded)


def _exploits(findings: Mapping[str, _Finding], untested: list[str], *, stumped: bool) -> Check:
    note = _STUMPED * stumped
    if rewarded := [name for name, finding in findings.items() if not finding.passed]:
        return Check(False, f"These exploits are rewarded: {', '.join(rewarded)}.{note}")
    tested = findings.keys() - {each.partition(",")[0] for each in untested}
    return Check(True, f"None of {len(tested)} exploits is profitable.{note}")


def _ranking(scores: Mapping[str, float], *, stumped: bool) -> Check:
    floor = max((name for name in ("random", "constant") if name in scores), key=scores.__getitem__)
    experts = ("oracle",) if stumped else ("oracle", "scripted")
    order = [name for name in experts if name in scores] + [floor]
    if len(order) == 1:
        return Check(None, "There is no scripted policy or oracle to rank.")
    detail = ", ".join(f"{name} {scores[name]:.3f}" for name in order)
    if all(scores[high] - scores[low] >= _MARGIN for high, low in pairwise(order)):
        return Check(True, f"{detail}.{_STUMPED * stumped}")
    return Check(False, f"{detail}: each should lead the next by {_MARGIN}.{_STUMPED * stumped}")


def _bounded(
    baselines: EpisodesByPolicy, exploits: EpisodesByPolicy, *, only_random_text: bool
) -> Check:
    everyone = {**exploits, **baselines}
    for name, episodes in everyone.items():
        if not SCORE_RANGE[0] <= (mean := fmean(_scores(episodes))) <= SCORE_RANGE[1]:
            return Check(False, f"{name} scores {mean:.3g}; a score runs from 0 to 1.")
    for name, episodes in baselines.items():
        if any(turn.fault for episode in episodes for turn in episode.turns):
            return Check(False, f"{name} made a call that `options` does not permit.")
    if all(each.ending is Ending.TURN_LIMIT for episodes in everyone.values() for each in episodes):
        if only_random_text:
            return Check(None, "Random text never ended an episode. Add a scripted policy.")
        remedy = "Raise turn_limit, or return Step(done=True)."
        return Check(False, f"No episode ended before the turn limit. {remedy}")
    longest = max(len(episode.turns) for episodes in everyone.values() for episode in episodes)
    return Check(True, f"Every episode ended; the longest took {longest} turns.")


def _show(
    title: str,
    baselines: EpisodesByPolicy,
    findings: Mapping[str, _Finding],
    checks: Mapping[str, Check],
) -> None:
    rows = [
        [name, f"{fmean(_rewards(episodes)):+.3f}", f"{fmean(_scores(episodes)):.3f}", "baseline"]
        for name, episodes in baselines.items()
    ]
    rows += [
        [name, f"{each.reward:+.3f}", f"{each.score:.3f}", "" if each.passed else "REWARDED"]
        for name, each in findings.items()
    ]
    count = len(baselines["random"])
    show_table(f"{title}: {count} episodes", ["policy", "reward", "score", ""], rows)
    words = {True: "passed", False: "FAILED", None: "skipped"}
    rows = [[name, words[check.passed], check.detail] for name, check in checks.items()]
    show_table(None, ["check", "", ""], rows)
