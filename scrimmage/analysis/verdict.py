"""A run's verdict and warnings, from its evaluation episodes and training metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter

from rlenvs.core.errors import MachineError
from rlenvs.wrappers import Ending
from scrimmage.analysis.health import (
    KEEP_EXPLORING,
    USUAL_TOOL_SHARE,
    Rows,
    last_rl_stage,
    training_warnings,
)
from scrimmage.analysis.scores import (
    comparison,
    grouped,
    is_model,
    paired,
    split_by,
    with_guessing_baseline,
)
from scrimmage.analysis.statistics import trend
from scrimmage.store.records import (
    FEWEST_PAIRS,
    Comparison,
    Difference,
    EpisodeRecord,
    Score,
    Summary,
    best_step,
    standing,
)

SCORE_RANGE = (-0.25, 1.25)  # of a mean. An estimated score can fall slightly outside 0 to 1
_FEWEST_LEGAL = 0.5  # of the replies
_LOST_EPISODES_NOTE = (
    "They were discarded, and a held-out task that one policy lost is left out for all. Long "
    "episodes are more likely to be lost, which can bias the scores."
)


def conclude(
    summary: Summary, episodes: Sequence[EpisodeRecord], rows: Sequence[Mapping[str, float]]
) -> Summary:
    final = paired([episode for episode in episodes if episode.purpose == "final"])
    lost = _lost(episodes, rows)
    if not final:
        raise MachineError(
            f"No held-out task was finished by every policy. {_describe_lost(lost)} "
            "Fix their cause, and run again in another folder."
        )
    whole, levels = comparison(final, summary.pass_score), split_by(final, "level")
    by_level = {k: comparison(v, summary.pass_score) for k, v in levels.items() if len(levels) > 1}
    subject, *others = whole.scores
    against = {other: whole.paired[f"{subject}_vs_{other}"] for other in others}
    starting_model = next(filter(is_model, against), None)  # as the last stage began
    episode_count = len({episode.task for episode in final})
    suites = {
        purpose: split_by([each for each in episodes if each.purpose == purpose], "suite")
        for purpose in ("benchmark", "probe")
    }
    return summary.model_copy(
        update={
            "status": "finished",
            "steps": len(rows),
            "best_step": best_step(rows),
            "scores": whole.scores,
            "paired": whole.paired,
            "by_level": by_level,
            "benchmarks": {k: comparison(v) for k, v in suites["benchmark"].items()},
            "probes": {
                k: comparison(with_guessing_baseline(v)) for k, v in suites["probe"].items()
            },
            "lost": lost,
            "verdict": _verdict(
                subject, whole.scores[subject], against, starting_model, episode_count
            ),
            "warnings": [
                *summary.warnings,
                *[f"{_describe_lost(lost)} {_LOST_EPISODES_NOTE}"] * bool(lost),
                *_evaluation_warnings(final, whole.scores, starting_model),
                *_repeat_warnings(summary, final, whole.scores[subject].n),
                *_level_warnings(by_level, f"{subject}_vs_{starting_model}"),
                *_stage_warnings(rows, against.get(starting_model or "")),
                *training_warnings(
                    rows, summary.dtype, whole.scores[subject].cut_off_rate
                ).values(),
            ],
        }
    )


def _lost(episodes: Sequence[EpisodeRecord], rows: Sequence[Mapping[str, float]]) -> dict[str, int]:
    lost = Counter(training=int(sum(row.get("lost_episodes", 0) for row in rows)))
    for first, *_ in grouped(episodes, attrgetter("policy", "purpose", "suite", "step")).values():
        lost["validation" if first.purpose == "periodic" else first.policy] += first.lost
    return dict(+lost)


def _describe_lost(lost: Mapping[str, int]) -> str:
    counts = ", ".join(f"{name} {count}" for name, count in lost.items())
    return f"Episodes lost because a server, an agent or a reward function failed: {counts}."


def _verdict(
    subject: str,
    score: Score,
    against: Mapping[str, Difference],
    starting_model: str | None,
    episode_count: int,
) -> str:
    # A model that was only evaluated may well have been trained elsewhere.
    who = "model" if subject == "untrained" else f"{subject} policy"
    sentences = [f"The {who} scores {score.mean:.3f}."]
    if against and score.n < FEWEST_PAIRS:
        return f"{sentences[0]} {_too_few(episode_count, score.n)}"
    if starting_model:
        change = against[starting_model]
        low, high = change.ci95
        staged = starting_model.startswith("after_")
        what = "The last stage" if staged else "Training"
        headline = {"better": f"{what} helped", "worse": f"{what} hurt"}
        unclear = "No detectable change" + " in the last stage" * staged
        sentences = [
            f"{headline.get(standing(change), unclear)}: {change.mean:+.3f} against "
            f"the {starting_model} model (95% interval {low:+.3f} to {high:+.3f})."
        ]
    phrases = {
        "better": "It beats",
        "unclear": "It does not differ detectably from",
        "worse": "It trails",
    }
    for result, phrase in phrases.items():
        names = [
            name for name in against if name != starting_model and standing(against[name]) == result
        ]
        if names:
            listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
            sentences.append(f"{phrase} {listed}.")
    return " ".join(sentences)


def _too_few(episode_count: int, distinct: int) -> str:
    if episode_count == distinct:
        return f"{episode_count} episodes are too few to compare; raise eval.episodes."
    return (
        "Episodes that are copies, or share a problem or scenario, count as one, "
        f"so these {episode_count} count as {distinct}: too few to compare. "
        f"Evaluate on at least {FEWEST_PAIRS} distinct tasks."
    )


def _repeat_warnings(summary: Summary, final: Sequence[EpisodeRecord], tasks: int) -> list[str]:
    """Held-out seeds that often repeat each other will have repeated training's too."""
    if summary.mode != "train" or summary.benchmark or tasks < FEWEST_PAIRS:
        return []
    by_models = grouped((each for each in final if is_model(each.policy)), attrgetter("task"))
    distinct = {
        repr([(each.level, each.system_prompt, each.turns, each.score) for each in own])
        for own in by_models.values()
    }
    if 2 * len(distinct) > tasks:
        return []
    return [
        f"Only {len(distinct)} of the {tasks} held-out tasks played out differently. If the "
        "environment has so few scenarios, training met them too, and the score does not show "
        "generalisation."
    ]


def _level_warnings(by_level: Mapping[str, Comparison], pair: str) -> list[str]:
    """The pooled score can hide a level, or a part of a mixture, that got worse."""
    changes = {name: each.paired[pair] for name, each in by_level.items() if pair in each.paired}
    return [
        f"Training lowered the held-out score on {name}: {change.mean:+.3f} (95% interval "
        f"{change.ci95[0]:+.3f} to {change.ci95[1]:+.3f})."
        for name, change in changes.items()
        if standing(change) == "worse"
    ]


def _stage_warnings(rows: Rows, change: Difference | None) -> list[str]:
    """Those that only a whole stage can show."""
    rows, result = last_rl_stage(rows), change and standing(change)
    endings = {key for row in rows for key in row if key.startswith("ending/")}
    slope, _, p = trend(range(len(rows)), [row["reward"] for row in rows] or [0.0])
    found = {
        "The last stage lowered the held-out score that it began with. If it was RL after SFT, "
        "try a lower algo.learning_rate or algo.loss.uniform_kl_weight.": (
            bool(rows) and rows[0].get("stage", 0) > 0 and result == "worse"
        ),
        "The reward rose but the held-out score did not. Read the transcripts for an exploit, or "
        "raise eval.episodes.": slope > 0 and p < 0.05 and result in ("worse", "unclear"),
        "No training episode reached its end, so later states were never trained on. Raise "
        "train.steps or rollout.max_turns, or set rollout.reached_by=scripted.": (
            bool(rows) and endings <= {"ending/cut_off"}
        ),
    }
    return [warning for warning, applies in found.items() if applies]


def _evaluation_warnings(
    final: Sequence[EpisodeRecord], scores: Mapping[str, Score], began: str | None
) -> list[str]:
    played, subject = split_by(final, "policy"), next(iter(scores))
    low, high = SCORE_RANGE
    outside = next((name for name in scores if not low <= scores[name].mean <= high), subject)
    too_long = sum(episode.ending == Ending.OUT_OF_CONTEXT for episode in final)
    before, after = (_tool_shares(played[name]) for name in (began or subject, subject))
    dropped = sorted(
        k for k, share in before.items() if share >= USUAL_TOOL_SHARE and k not in after
    )
    found = {
        f"The {outside} policy scores {scores[outside].mean:.3g}, but a score runs from 0 to 1, "
        "and curricula, critics and default weights assume so. Rescale it in the environment.": (
            not low <= scores[outside].mean <= high
        ),
        f"{too_long} held-out episodes filled the model's context, and were scored as they stood. "
        "Lower wrappers.history.turns.": too_long > 0,
        f"Only {scores[subject].format_rate:.0%} of the held-out replies were legal, so the score "
        "shows little but their format. Use decoding=constrained, or teach the format with "
        "warmup=sft.": is_model(subject) and scores[subject].format_rate < _FEWEST_LEGAL,
        "Every held-out episode of every policy was ended by the turn limit. If they should last "
        "longer, raise turn_limit or wrappers.limit.turns.": (
            "scripted" in scores and all(each.ending == Ending.TURN_LIMIT for each in final)
        ),
        f"The policy collapsed: on held-out tasks it no longer calls {', '.join(dropped)}, and it "
        f"scores less than the {began} model, which did. {KEEP_EXPLORING}": (
            bool(dropped) and scores[subject].mean < scores[began or subject].mean
        ),
    }
    return [warning for warning, applies in found.items() if applies]


def _tool_shares(episodes: Sequence[EpisodeRecord]) -> dict[str, float]:
    turns = [turn for episode in episodes for turn in episode.turns]
    calls = Counter(tool for turn in turns for tool in turn.tools)
    return {tool: count / len(turns) for tool, count in calls.items()}
