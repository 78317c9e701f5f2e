"""From the episodes played and the steps taken to scores, a verdict and warnings."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from scrimmage._records import Difference, EpisodeRecord, Purpose, Score, Summary
from scrimmage._statistics import compare, estimate, trend

_MODELS = ("trained", "initial", "untrained")
_FEWEST_PAIRS = 10  # below this, a bootstrap interval is far too narrow
_AMPLE_PAIRS = 30  # and below this, somewhat
_RECENT_STEPS = 10


def by_policy(
    episodes: Sequence[EpisodeRecord], purpose: Purpose = "final"
) -> dict[str, list[EpisodeRecord]]:
    """The models first. The first of all is the one that the run is about."""
    played: dict[str, list[EpisodeRecord]] = {name: [] for name in _MODELS}
    for episode in episodes:
        if episode.purpose == purpose:
            played.setdefault(episode.policy, []).append(episode)
    return {name: each for name, each in played.items() if each}


def conclude(
    summary: Summary, episodes: Sequence[EpisodeRecord], rows: Sequence[Mapping[str, float]]
) -> Summary:
    played = by_policy(episodes)
    subject, *others = played
    values = {name: [episode.score for episode in each] for name, each in played.items()}
    scores = {name: _score(each) for name, each in played.items()}
    against = {other: compare(values[subject], values[other]) for other in others}
    baseline = against.get("initial", against.get("untrained"))
    return summary.model_copy(
        update={
            "status": "finished",
            "steps": len(rows),
            "scores": scores,
            "paired": {f"{subject}_vs_{other}": each for other, each in against.items()},
            "verdict": _verdict(subject, scores[subject], against),
            "warnings": _warnings(rows, scores[subject], baseline),
        }
    )


def _score(episodes: Sequence[EpisodeRecord]) -> Score:
    turns = [turn for episode in episodes for turn in episode.turns]
    names = dict.fromkeys(name for episode in episodes for name in episode.metrics)
    return Score(
        **estimate([episode.score for episode in episodes]).model_dump(),
        format_rate=fmean(turn.fault is None for turn in turns),
        cut_off_rate=sum(episode.cut_off_replies for episode in episodes) / len(turns),
        metrics={
            name: fmean(each.metrics[name] for each in episodes if name in each.metrics)
            for name in names
        },
    )


def standing(difference: Difference) -> str:
    """The paired interval alone decides."""
    low, high = difference.ci95
    if difference.n < _FEWEST_PAIRS:
        return "too few"
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def _verdict(subject: str, score: Score, against: Mapping[str, Difference]) -> str:
    sentences = [f"The {subject} policy scores {score.mean:.3f}."]
    if against and score.n < _FEWEST_PAIRS:
        return f"{sentences[0]} {score.n} episodes are too few to compare; raise eval.episodes."
    baseline = next((name for name in against if name in _MODELS), None)
    if baseline:
        change = against[baseline]
        headline = {"better": "Training helped", "worse": "Training hurt"}
        sentences = [
            f"{headline.get(standing(change), 'No detectable change')}: {change.mean:+.3f} against "
            f"the {baseline} model (95% interval {change.ci95[0]:+.3f} to {change.ci95[1]:+.3f})."
        ]
    phrases = {
        "better": "It beats",
        "unclear": "It cannot be told from",
        "worse": "It trails",
    }
    for result, phrase in phrases.items():
        names = [name for name in against if name != baseline and standing(against[name]) == result]
        if names:
            listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
            sentences.append(f"{phrase} {listed}.")
    return " ".join(sentences)


def _warnings(
    rows: Sequence[Mapping[str, float]], score: Score, change: Difference | None
) -> list[str]:
    def recent(key: str, otherwise: float = 0.0) -> float:
        return fmean([row[key] for row in rows[-_RECENT_STEPS:] if key in row] or [otherwise])

    def ever(prefix: str) -> int:
        return sum(any(key.startswith(prefix) for key in row) for row in rows)

    cut_off = max(recent("cut_off_replies"), score.cut_off_rate)
    slope, _, p = trend(range(len(rows)), [row["reward"] for row in rows] or [0.0])
    gap = max((row.get("sampler_gap", 0.0) for row in rows), default=0.0)
    not_better = change is not None and standing(change) in ("worse", "unclear")
    found = {
        f"With {score.n} episodes the paired intervals are a little too narrow. Raise "
        "eval.episodes.": change is not None and _FEWEST_PAIRS <= score.n < _AMPLE_PAIRS,
        "Nearly all groups had equal rewards, so there was little to learn from. Raise "
        "rollout.group_size or train.temperature, or use decoding=constrained.": (
            recent("uniform_groups") > 0.9
        ),
        "Entropy collapsed: the policy has stopped exploring. Raise algo.loss.entropy_weight or "
        "lower algo.learning_rate.": recent("entropy", 1.0) < 0.02,
        f"{cut_off:.0%} of replies were cut off. Raise max_reply_tokens.": cut_off > 0.1,
        "The reward rose but the held-out score did not. Read the transcripts for an exploit, or "
        "raise eval.episodes.": slope > 0 and p < 0.05 and not_better,
        f"{ever('skipped')} steps were skipped for a loss or gradient that was not finite. Lower "
        "algo.learning_rate.": ever("skipped") > 0,
        f"The sampler's and the learner's log-probabilities differed by up to {gap:.2g}: the "
        "policy trained is not quite the one that played.": gap > 0.01,
        "No training episode reached its end, so later states were never trained on. Raise "
        "train.steps, or set rollout.reached_by=scripted.": bool(rows) and not ever("ending/"),
        "The policy never had a choice of token. Raise train.top_p or max_reply_tokens.": (
            bool(rows) and not any(row.get("tokens/chosen", 1) for row in rows)
        ),
    }
    return [warning for warning, applies in found.items() if applies]
