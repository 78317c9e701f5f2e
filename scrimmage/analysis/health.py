"""Signs that training is going wrong. They are checked at each step, and again at the end."""

from collections.abc import Mapping, Sequence
from statistics import fmean

Rows = Sequence[Mapping[str, float]]

_RECENT_STEPS = 10
_FEWEST_STEPS = 5  # a small batch can miss a tool by chance
# Between the sampler's and the learner's log-probabilities, in nats. In 16 bits, rounding depends
# on the batch's shape.
_TOLERATED_GAPS = {"float32": 0.01, "float16": 0.2, "bfloat16": 1.0}
USUAL_TOOL_SHARE = 0.05  # of turns
KEEP_EXPLORING = (
    "Lower algo.learning_rate or, for a policy gradient, raise algo.loss.uniform_kl_weight (for "
    "free text, entropy_weight with entropy_over=all)."
)
_COLLAPSE = f"it has collapsed. {KEEP_EXPLORING}"
_HABIT = "it must explore more than it has so far. Raise train.temperature, or add warmup=sft."


def last_rl_stage(rows: Rows) -> Rows:
    """Rewards of different stages need not be on one scale, and SFT has none."""
    rl_rows = [row for row in rows if "reward" in row]
    return [row for row in rl_rows if row.get("stage") == rl_rows[-1].get("stage")]


def training_warnings(rows: Rows, dtype: str | None, cut_off_rate: float = 0.0) -> dict[str, str]:
    """By kind, since a warning's figures change from step to step."""
    stage = last_rl_stage(rows)

    def recent(key: str, otherwise: float = 0.0) -> float:
        return fmean([row[key] for row in stage[-_RECENT_STEPS:] if key in row] or [otherwise])

    skipped = sum("skipped" in row for row in rows)
    cut_off = max(recent("cut_off_replies"), cut_off_rate)
    # A sampler that lags behind the weights is meant to differ.
    gap = max((r.get("sampler_gap", 0.0) for r in rows if "sampler_lag" not in r), default=0.0)
    too_long = sum("ending/out_of_context" in row for row in rows)
    dropped = _dropped_tools(stage)
    shares = [row["commonest_reply"] for row in stage if "commonest_reply" in row] or [0.0]
    found = {
        "uniform": (
            recent("uniform_groups") > 0.9,
            "Nearly all groups had equal rewards, so there was little to learn from. Unless the "
            "task is solved, raise rollout.group_size or train.temperature, add warmup=sft or, if "
            "the environment declares actions, use decoding=constrained.",
        ),
        "entropy": (
            recent("entropy", 1.0) < 0.02,
            f"Entropy collapsed: the policy has stopped exploring. {KEEP_EXPLORING}",
        ),
        "one_reply": (
            min(recent("commonest_reply"), shares[-1]) > 0.9,
            "The policy gives nearly always the same reply, whatever it observes. Unless that "
            f"solves the task, {_HABIT if min(shares) > 0.9 else _COLLAPSE}",
        ),
        "tools": (
            bool(dropped),
            f"The policy has stopped calling {', '.join(dropped)} in training, and its reward has "
            f"not risen. {KEEP_EXPLORING}",
        ),
        "cut_off": (
            cut_off > 0.1,
            f"{cut_off:.0%} of replies were cut off. Raise max_reply_tokens.",
        ),
        "context": (
            too_long > 0,
            f"In {too_long} steps, training episodes filled the model's context and were ended "
            "there. Lower wrappers.history.turns.",
        ),
        "skipped": (
            skipped > 0,
            f"{skipped} steps were skipped for a loss or gradient that was not finite. Lower "
            "algo.learning_rate.",
        ),
        "gap": (
            gap > _TOLERATED_GAPS[dtype or "float32"],
            f"The sampler's and the learner's log-probabilities differed by up to {gap:.2g}: the "
            "training data is slightly off-policy.",
        ),
        "no_choice": (
            any(row.get("groups_kept", 1) for row in stage)
            and not any(row.get("tokens/chosen", 1) for row in stage),
            "The policy never had a choice of token. Raise train.top_p or max_reply_tokens.",
        ),
        "filter": (
            recent("groups_kept", 1.0) < 0.5,
            "The filter dropped nearly every group, since all its members scored the same. Add "
            "warmup=sft, or start from an easier level.",
        ),
    }
    return {kind: warning for kind, (applies, warning) in found.items() if applies}


def _dropped_tools(stage: Rows) -> list[str]:
    """Those that were usual as the stage began, and are now never called, for no gain."""
    window = min(_RECENT_STEPS, len(stage) // 2)
    first, last = stage[:window], stage[-window:]
    if window < _FEWEST_STEPS:
        return []
    if fmean(r["reward"] for r in last) > fmean(r["reward"] for r in first):
        return []
    early, late = (
        {key.split("/")[1] for row in rows for key in row if key.startswith("part/")}
        for rows in (first, last)
    )
    if early - late:  # a part of a mixture has not been drawn lately
        return []
    return sorted(
        key.removeprefix("tool/")
        for key in first[0]
        if key.startswith("tool/")
        and all(row.get(key, 0.0) >= USUAL_TOOL_SHARE for row in first)
        and not any(key in row for row in last)
    )
