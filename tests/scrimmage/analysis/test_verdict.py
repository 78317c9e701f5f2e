import json
from html.parser import HTMLParser

import numpy as np
import pytest

from scrimmage.analysis.health import training_warnings
from scrimmage.analysis.statistics import compare, estimate
from scrimmage.analysis.verdict import conclude
from scrimmage.report.html import render_report
from scrimmage.store.records import EpisodeRecord, Summary, TurnRecord

RUN = Summary(
    mode="train",
    env="e",
    level="l",
    algo="a",
    model="m",
    decoding="free",
    split="test",
    benchmark=None,
    seed=0,
)
NOISE = np.random.default_rng(0).normal(0, 0.1, 30)
HEALTHY = {"reward": 0.0, "uniform_groups": 0.1, "entropy": 1.0, "ending/finished": 0.1}


def episodes_scoring(text="", **scores):
    turn = TurnRecord(
        observation=text, reply=text, commentary=text, fault=None, reward=0, components={}
    )
    common = {"purpose": "final", "step": 0, "level": "l", "scenario": text, "ending": "finished"}
    common |= {"metrics": {text: 1}, "cut_off_replies": 0, "system_prompt": text, "turns": [turn]}
    return [
        EpisodeRecord(policy=policy, seed=seed, score=score, **common)
        for policy, values in scores.items()
        for seed, score in enumerate(values)
    ]


def test_statistics_by_hand():
    # The gaps are 1, 2, 3, 0 and -1: mean 1, sd sqrt(2.5), t = sqrt(2) on 4 degrees of freedom.
    difference = compare([2, 4, 6, 1, 0], [1, 2, 3, 1, 1])
    assert (difference.mean, difference.win_rate, difference.tie_rate) == (1, 0.6, 0.2)
    assert difference.cohens_d == pytest.approx(2.5**-0.5)
    assert difference.p == pytest.approx(0.2302, abs=1e-4)
    reach = 2.7764 * (2.5 / 5) ** 0.5
    assert estimate([1, 2, 3, 0, -1]).ci95 == pytest.approx((1 - reach, 1 + reach), abs=1e-4)


def test_the_interval_is_paired_and_as_wide_as_theory_says():
    rng = np.random.default_rng(0)
    shared, gaps = rng.normal(0, 10, 400), rng.normal(0.5, 1, 400)
    low, high = compare(shared + gaps, shared).ci95
    reach = 1.96 * gaps.std() / 20
    assert (low, high) == pytest.approx((gaps.mean() - reach, gaps.mean() + reach), abs=0.005)


@pytest.mark.parametrize(("gap", "p"), [(0.0, 1), (1e-16, 1), (0.25, 0)])
@pytest.mark.parametrize("scores", [[0.1] * 12, list(NOISE)])
def test_identical_differences_give_plain_answers(scores, gap, p):
    difference = compare(np.add(scores, gap), scores)
    json.dumps(difference.model_dump(), allow_nan=False)
    assert difference.ci95 == pytest.approx((gap, gap))
    assert difference.p == p


@pytest.mark.parametrize(
    ("trained", "verdict"),
    [
        (NOISE + 0.3, "Training helped"),
        (NOISE - 0.3, "Training hurt"),
        (NOISE - NOISE.mean() + 0.01, "No detectable change"),
        (NOISE * 0, "these 30 count as 1"),
        (NOISE[:3] + 0.3, "too few to compare"),
    ],
)
def test_the_verdict_follows_the_paired_interval(trained, verdict):
    episodes = episodes_scoring(untrained=trained * 0, trained=trained)
    assert verdict in conclude(RUN, episodes, []).verdict


def test_more_episodes_are_not_advised_when_they_would_repeat_the_same_tasks():
    episodes = [
        each.model_copy(update={"cluster": f"program {each.seed % 6}"})
        for each in episodes_scoring(untrained=NOISE * 0, trained=NOISE + 0.3)
    ]
    verdict = conclude(RUN, episodes, []).verdict
    assert "these 30 count as 6" in verdict
    assert "eval.episodes" not in verdict


def test_a_model_that_was_only_evaluated_is_not_called_untrained():
    verdict = conclude(RUN, episodes_scoring(untrained=[0.5] * 12), []).verdict
    assert verdict == "The model scores 0.500."


@pytest.mark.parametrize(("rejected", "warns"), [(9, True), (6, False)])
def test_a_score_from_mostly_rejected_replies_is_warned_of(rejected, warns):
    episodes = episodes_scoring(untrained=NOISE[:12])
    for each in episodes[:rejected]:
        each.turns = [each.turns[0].model_copy(update={"fault": "unknown_tool"})]
    warnings = conclude(RUN, episodes, []).warnings
    assert [each.startswith("Only 25% of the held-out") for each in warnings] == [True] * warns


@pytest.mark.parametrize(("limited", "warns"), [(24, True), (23, False)])
def test_a_turn_limit_that_even_the_rule_always_meets_is_warned_of(limited, warns):
    episodes = episodes_scoring(untrained=NOISE[:12], scripted=NOISE[:12])
    for each in episodes[:limited]:
        each.ending = "turn_limit"
    warnings = conclude(RUN, episodes, []).warnings
    assert ["raise turn_limit" in each for each in warnings] == [True] * warns


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        (lambda step: HEALTHY, None),
        (lambda step: HEALTHY | {"uniform_groups": 1.0}, "equal rewards"),
        (lambda step: HEALTHY | {"entropy": 0.001}, "Entropy collapsed"),
        (lambda step: HEALTHY | {"cut_off_replies": 0.5}, "50% of replies were cut off"),
        (lambda step: HEALTHY | {"reward": step / 10}, "reward rose"),
        (lambda step: HEALTHY | {"skipped": 1}, "12 steps were skipped"),
        (lambda step: HEALTHY | {"sampler_gap": 0.5}, "differed by up to 0.5"),
        (lambda step: HEALTHY | {"tokens/chosen": 0}, "never had a choice"),
        (lambda step: HEALTHY | {"tokens/chosen": 0, "groups_kept": 0}, "dropped nearly every"),
        (lambda step: {"reward": 0.0, "ending/cut_off": 1}, "No training episode reached its end"),
        (lambda step: {"reward": 0.0}, "No training episode reached its end"),
    ],
)
def test_a_run_that_cannot_learn_is_told_why(row, warning):
    episodes = episodes_scoring(untrained=NOISE, trained=NOISE)
    warnings = conclude(RUN, episodes, [row(step) for step in range(12)]).warnings
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_the_last_stage_is_judged_from_where_it_began():
    episodes = episodes_scoring(untrained=NOISE, after_warmup=NOISE + 0.5, trained=NOISE + 0.2)
    steps = {"untrained": 0, "after_warmup": 5, "trained": 17}
    episodes = [each.model_copy(update={"step": steps[each.policy]}) for each in episodes]
    rows = [HEALTHY | {"reward": step / 10, "stage": 1} for step in range(12)]
    summary = conclude(RUN, episodes, rows)
    assert summary.verdict.startswith("The last stage hurt: -0.300 against the after_warmup model")
    lowered, exploited = summary.warnings
    assert "last stage lowered" in lowered
    assert "reward rose" in exploited


def test_the_interval_covers_at_its_stated_rate_with_few_pairs():
    samples = np.random.default_rng(0).normal(size=(400, 10))
    intervals = [compare(sample, np.zeros(10)).ci95 for sample in samples]
    assert np.mean([low < 0 < high for low, high in intervals]) > 0.925  # unwidened, about 0.90


def test_episodes_of_one_cluster_count_as_one():
    episodes = episodes_scoring(trained=[1, 1, 1, 0, 0, 0.6], untrained=[0] * 6)
    for episode in episodes:
        episode.cluster = "aaabbc"[episode.seed]
    summary = conclude(RUN, episodes, [])
    assert summary.scores["trained"].ci95 == estimate([1, 0, 0.6]).ci95
    assert summary.paired["trained_vs_untrained"].n == 3


def test_levels_and_probes_are_reported_apart():
    episodes = episodes_scoring(trained=[1, 0.8, 0.2, 0], untrained=[0] * 4)
    for episode in episodes:
        episode.level = "easy" if episode.seed < 2 else "hard"
    asked = {"purpose": "probe", "suite": "quiz", "metrics": {"chance": 0.25}, "score": 0.5}
    summary = conclude(RUN, episodes + [each.model_copy(update=asked) for each in episodes], [])
    lifts = {k: v.paired["trained_vs_untrained"].mean for k, v in summary.by_level.items()}
    assert lifts == pytest.approx({"easy": 0.9, "hard": 0.1})
    assert summary.scores["trained"].n == 4
    assert summary.probes["quiz"].paired["trained_vs_chance"].mean == 0.25


def test_the_report_needs_no_other_file_and_text_stays_text():
    hostile = '</pre></div><script>alert("$\\x$")</script>{{ 7 * 7 }}'
    episodes = episodes_scoring(hostile, trained=NOISE + 1, untrained=NOISE, **{hostile: NOISE})
    rows = [HEALTHY | {"step": 1}]
    summary = conclude(RUN.model_copy(update={"model": hostile}), episodes, rows)
    tags, texts = [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(render_report(summary, episodes, rows, {"name": hostile}, {hostile: ["*"]}))
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert sources
    assert all(source.startswith("data:image/svg+xml") for source in sources)
    assert texts.count(hostile) >= 24  # an observation and a reply, twice for each of six episodes
    assert summary.verdict in texts


def opening_with(episodes, text_of):
    for each in episodes:
        each.turns = [each.turns[0].model_copy(update={"observation": text_of(each.seed)})]
    return episodes


def test_copies_count_once_unless_the_seed_holds_more_than_the_opening_shows():
    def pairs(trained):
        episodes = episodes_scoring(untrained=[0] * 12, trained=trained)
        summary = conclude(RUN, opening_with(episodes, lambda seed: "abc"[seed % 3]), [])
        return summary.paired["trained_vs_untrained"].n, summary.scores["trained"].mean

    assert pairs([1, 1, 0.4] * 4) == (3, pytest.approx(0.8))
    assert pairs([1, 1, 0.4] * 3 + [1, 1, 1]) == (12, pytest.approx(0.85))


def test_a_test_set_of_few_scenarios_is_warned_of():
    def warnings(trained, run=RUN):
        return conclude(run, episodes_scoring(untrained=[0] * 12, trained=trained), []).warnings

    (warning,) = warnings([1, 0.5, 0.4] * 4)
    assert "Only 3 of the 12 held-out tasks played out differently" in warning
    assert not warnings([seed % 7 / 7 for seed in range(12)])
    assert not warnings([1, 0.5, 0.4] * 4, RUN.model_copy(update={"mode": "eval"}))


@pytest.mark.parametrize(
    ("shares", "said"),
    [([1, 1, 0.74], None), ([1, 1, 1], "must explore more"), ([0.8, 1, 1], "has collapsed")],
)
def test_one_reply_is_a_collapse_only_if_there_were_others_before(shares, said):
    found = training_warnings([HEALTHY | {"commonest_reply": each} for each in shares], None)
    assert said in found["one_reply"] if said else not found


def test_an_interval_stays_in_a_scores_range_and_a_score_outside_it_is_warned_of():
    low, high = estimate([1] * 11 + [0]).ci95
    assert (low, high) == (pytest.approx(11 / 12 - 2.201 / 12, abs=1e-3), 1)
    (warning,) = conclude(RUN, episodes_scoring(random=[4e8, 5e8]), []).warnings
    assert "scores 4.5e+08" in warning


def test_pass_rates_count_tasks_and_have_wilsons_interval():
    by_sample = [[1] * 4 + [0] * 6, [sum([0.1] * 10)] * 2 + [0] * 4 + [1] * 4]
    episodes = [
        each.model_copy(update={"sample": sample})
        for sample, scores in enumerate(by_sample)
        for each in episodes_scoring(untrained=scores)
    ]
    score = conclude(RUN, episodes, []).scores["untrained"]
    found = (score.n, score.mean, score.pass_at_k.mean, score.pass_all_k.mean)
    assert found == pytest.approx((10, 0.5, 0.8, 0.2))
    assert score.pass_at_k.ci95 == pytest.approx((0.4902, 0.9433), abs=1e-4)


@pytest.mark.parametrize(("later_score", "is_collapse"), [(0.3, True), (0.9, False)])
def test_a_tool_that_is_dropped_for_no_gain_is_a_collapse(later_score, is_collapse):
    episodes = episodes_scoring(untrained=NOISE + 0.5, trained=NOISE + later_score)
    for each in episodes:
        tool = "deny" if each.policy == "untrained" and each.seed % 2 else "refund"
        each.turns = [each.turns[0].model_copy(update={"tools": [tool]})]
    assert ("no longer calls deny" in str(conclude(RUN, episodes, []).warnings)) is is_collapse
    rows = [{"reward": 0.5, "tool/deny": 0.5}] * 5 + [{"reward": later_score}] * 5
    assert ("stopped calling deny" in str(training_warnings(rows, None))) is is_collapse
    assert not training_warnings(rows[3:7], None)  # too few steps to tell


def test_a_level_that_got_worse_is_named_though_the_whole_got_better():
    levels = {"easy": 0.9 + NOISE, "hard": 0.3 + NOISE}
    episodes = [
        each.model_copy(update={"level": level})
        for level, trained in levels.items()
        for each in episodes_scoring(trained=trained, untrained=0.5 + NOISE)
    ]
    summary = conclude(RUN, episodes, [])
    assert summary.verdict.startswith("Training helped")
    assert [each[:51] for each in summary.warnings] == [
        "Training lowered the held-out score on hard: -0.200"
    ]


@pytest.mark.parametrize(("later", "is_collapse"), [("cards", True), ("sums", False)])
def test_a_tool_is_not_missed_while_its_part_is_not_drawn(later, is_collapse):
    rows = [{"reward": 0.5, "tool/deny": 0.5, "part/cards/reward": 0.5}] * 5
    rows += [{"reward": 0.1, f"part/{later}/reward": 0.1}] * 5
    assert ("stopped calling deny" in str(training_warnings(rows, None))) is is_collapse
