"""Published results: a record holds what its run found, and the manual what the records do."""

import re
from statistics import fmean

import pytest

from benchmarks.results.__main__ import ROOT
from benchmarks.results.curves import curves
from benchmarks.results.record import RECORDS, Point, Record, add, read
from benchmarks.results.tables import compared, with_tables
from rlenvs import UsageError
from tests.support.runs import LEAST, read_lines, summary_of

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


def estimate(mean, margin=0.1):
    return {"mean": mean, "ci95": (mean - margin, mean + margin), "n": 48}


def write(records, seed, score, constant=0.25, minutes=9.6, curve=(), name="mine", **earlier):
    baselines = {"untrained": -0.001, "constant": constant, "scripted": 0.5, **earlier}
    baselines = {policy: mean for policy, mean in baselines.items() if mean is not None}
    record = Record(
        commit="abc1234",
        machine="one core",
        overrides=[],
        seed=seed,
        algos=["sft", "grpo"],
        minutes=minutes,
        scores={policy: estimate(mean) for policy, mean in {"trained": score, **baselines}.items()},
        gains={policy: estimate(score - mean) for policy, mean in baselines.items()},
        curve=[
            Point(step=10 * at, tokens=4200 * at, minutes=at, score=each)
            for at, each in enumerate(curve)
        ],
    )
    (records / name).mkdir(exist_ok=True)
    (records / name / f"seed{seed}.json").write_text(record.as_json())


def test_the_manual_shows_every_record_and_no_table_was_edited_by_hand():
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    assert [*map(with_tables, texts)] == texts
    shown = " ".join(
        re.findall(r"<!-- (?:runs|comparison|timing): ([\w ]+) -->", "".join(texts))
    ).split()
    assert sorted(shown) == sorted(folder.name for folder in RECORDS.iterdir())


def test_a_seed_beats_a_baseline_only_if_its_whole_interval_does(tmp_path):
    write(tmp_path, 10, 0.3)  # ahead of `constant`, but by less than the margin
    write(tmp_path, 2, 0.55, minutes=12.2)
    page = "A\n<!-- overview: mine -->\nold\n<!-- end -->\n<!-- runs: mine -->\n<!-- end -->\nZ"
    lines = with_tables(page, tmp_path).splitlines()
    assert "| `mine` | sft + grpo | 0.55, 0.30 | 0.00 | 0.25 (1/2) | 0.50 (0/2) |" in lines
    assert (
        "| 10 | 0.300 [0.200, 0.400] | +0.050 [-0.050, +0.150] | -0.200 [-0.300, -0.100] |" in lines
    )
    assert "Seeds 2, 10: abc1234, one core, 10 to 12 minutes." in lines
    assert (lines[0], lines[-1], "old" in lines) == ("A", "Z", False)


def test_an_environment_need_not_have_a_scripted_policy(tmp_path):
    write(tmp_path, 1, 0.7, scripted=None)
    page = with_tables("<!-- overview: mine -->\n<!-- end -->", tmp_path)
    assert "| 0.70 | 0.00 | 0.25 (1/1) | none |" in page


@pytest.mark.parametrize("start", ["initial", "after_warmup"])
def test_each_seed_is_compared_with_the_model_that_it_began_from(tmp_path, start):
    write(tmp_path, 1, 0.7, **{start: 0.4})
    write(tmp_path, 2, 0.7, **{start: 0.55})
    lines = with_tables("<!-- runs: mine -->\n<!-- end -->", tmp_path).splitlines()
    column = [line.split(" | ")[2] for line in lines if " | " in line]
    assert column == [f"Minus `{start}`", "+0.300 [+0.200, +0.400]", "+0.150 [+0.050, +0.250]"]


def test_imitation_alone_stands_beside_the_same_seed_on_the_same_tasks(tmp_path):
    write(tmp_path, 1, 0.7)
    write(tmp_path, 2, 0.7)
    write(tmp_path, 2, 0.8, minutes=21, name="longer")
    page = "<!-- runs: mine longer -->\n<!-- end -->"
    lines = with_tables(page, tmp_path).splitlines()
    column = [line.split(" | ")[-1] for line in lines if " | " in line]
    assert column == ["SFT alone |", "not run |", "0.800 [0.700, 0.900] |"]
    assert lines[-2].endswith("10 minutes. SFT alone: Seed 2: abc1234, one core, 21 minutes.")

    write(tmp_path, 2, 0.8, constant=0.3, name="longer")
    with pytest.raises(UsageError, match="disagree on the score of constant"):
        with_tables(page, tmp_path)


def test_a_comparison_counts_the_tokens_until_a_run_first_solves_the_task(tmp_path):
    write(tmp_path, 0, 0.95, curve=[0, 0.89, 0.9, 0.5, 1])
    write(tmp_path, 1, 0.6, minutes=7.2, curve=[0, 0.2, 0.4, 0.8, 0.6])
    page = "<!-- comparison: mine -->\n<!-- end -->"
    row = "| `sft + grpo` | 40 | 7 to 10 | 0.95, 0.60 | 8, never |"
    assert row in with_tables(page, tmp_path).splitlines()
    (panel,) = curves(compared(page, tmp_path)).axes
    assert [line.get_xydata()[3].tolist() for line in panel.lines] == [[12.6, 0.5], [12.6, 0.8]]


def test_a_timing_counts_the_minutes_until_a_run_first_reaches_the_score(tmp_path):
    write(tmp_path, 0, 0.95, curve=[0, 0.79, 0.8, 0.5, 1])
    write(tmp_path, 1, 0.6, curve=[0, 0.2, 0.4, 0.7, 0.6])
    page = with_tables("<!-- timing: mine -->\n<!-- end -->", tmp_path)
    assert "| `mine` | 2.0, never | 20, never | 0.95, 0.60 |" in page.splitlines()


def test_runs_that_were_tested_on_other_tasks_share_no_table(tmp_path):
    write(tmp_path, 0, 0.5)
    write(tmp_path, 1, 0.5, constant=0.3)
    with pytest.raises(UsageError, match="disagree on the score of constant"):
        with_tables("<!-- runs: mine -->\n<!-- end -->", tmp_path)


def test_an_untrained_score_that_differs_by_run_is_shown_as_a_range(tmp_path):
    write(tmp_path, 0, 0.5, untrained=0.012)
    write(tmp_path, 1, 0.5, untrained=0.008)
    page = "<!-- overview: mine -->\n<!-- end -->\n<!-- runs: mine -->\n<!-- end -->"
    assert "`untrained` 0.008 to 0.012, `constant` 0.250," in with_tables(page, tmp_path)
    assert "| 0.50, 0.50 | 0.01 |" in with_tables(page, tmp_path)


def test_a_record_has_its_runs_scores_and_curve(launch, tmp_path, no_report):
    assert launch(*LEAST, "seed=3", "eval.every=1", "eval.validation_episodes=2").code == 0
    run, records = tmp_path / "run", tmp_path / "records"
    add("mine", run, "abc1234", "one core", records)
    (record,) = read("mine", records)
    summary, rows = summary_of(run), read_lines(run / "metrics.jsonl")

    assert record.seed == 3
    gain = summary["paired"]["trained_vs_scripted"]
    assert record.gains["scripted"].ci95 == pytest.approx(gain["ci95"], abs=1e-6)
    assert record.scores["oracle"].mean == pytest.approx(
        summary["scores"]["oracle"]["mean"], abs=1e-6
    )
    last = record.curve[-1]
    assert last.tokens == sum(row["tokens/sampler"] + row["tokens/computed"] for row in rows)
    assert (last.step, last.score) == (2, pytest.approx(rows[-1]["validation_score"], abs=1e-6))
    seconds = fmean(row["seconds/rollout"] + row["seconds/update"] for row in rows)
    assert record.minutes == pytest.approx(2 * seconds / 60, abs=1e-6)


def test_a_run_on_validation_seeds_is_not_published(launch, tmp_path, no_report):
    assert launch(*LEAST, "eval.split=validation").code == 0
    with pytest.raises(UsageError, match="test seeds"):
        add("mine", tmp_path / "run", "abc1234", "one core", tmp_path / "records")
    assert not (tmp_path / "records").exists()
