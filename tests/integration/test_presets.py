"""Whole runs of the stages, curricula and presets, kept as small as they can be."""

import json
from contextlib import suppress
from itertools import cycle

import pytest
from safetensors.torch import load_file

from rlenvs import UsageError
from rlenvs.suites import Sokoban
from scrimmage.store.run_folder import RunFolder
from tests.support.runs import LEAST, WEIGHTS, assert_same_result, read_lines, summary_of

ENVS = ["cricket", "sprint", "code_review", "security", "boardroom"]
ALGOS = ["sft", "grpo", "dapo", "ppo", "reinforce", "rloo", "dr_grpo", "gigpo"]
CURRICULA = ["none", "mixture", "interleave", "staged", "adaptive"]
STAGES = (
    *LEAST,
    *("warmup=sft", "warmup.steps=3", "train.steps=4", "train.save_every=2", "rollout=episode"),
    *("curriculum=staged", "curriculum.stages=[{},{name:second,algo:ppo,level:defend}]"),
    *("eval.every=2", "eval.validation_episodes=2"),
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curriculum", "algo", "env"),
    [
        (curriculum, algo, env)
        for shift, curriculum in enumerate(CURRICULA)
        for algo, env in zip(ALGOS, cycle(ENVS[shift:] + ENVS[:shift]))
    ],
)
def test_every_curriculum_runs_on_every_environment_and_with_every_algorithm(
    launch, no_report, tmp_path, curriculum, algo, env
):
    choices = (f"curriculum={curriculum}", f"algo={algo}", f"env={env}", "max_reply_tokens=40")
    assert launch(*LEAST, *choices).code == 0
    summary, rows = summary_of(tmp_path / "run"), read_lines(tmp_path / "run" / "metrics.jsonl")
    assert (summary["status"], summary["algo"], summary["env"]) == ("finished", algo, env)
    assert [row["step"] for row in rows] == [1, 2]
    assert not any("skipped" in row for row in rows)
    levels = [level for stage in summary["stages"] for level in stage["levels"]]
    assert len(levels) == {"none": 1, "staged": 2}.get(curriculum, 3)
    for row in rows if algo != "sft" else ():
        played = {key.removeprefix("level/") for key in row if key.startswith("level/")}
        assert played
        assert played <= set(summary["stages"][row["stage"]]["levels"])
        assert row.get("sampler_gap", 0) < 1e-4


@pytest.mark.slow
def test_stages_are_evaluated_each_from_its_own_reference_and_resume_anywhere(
    launch, no_report, tmp_path, monkeypatch
):
    launch(*STAGES, folder="whole")
    summary, rows = summary_of(tmp_path / "whole"), read_lines(tmp_path / "whole" / "metrics.jsonl")
    assert [(each["algo"], each["steps"]) for each in summary["stages"]] == [
        ("sft", 3),
        ("grpo", 2),
        ("ppo", 2),
    ]
    assert list(summary["scores"])[:4] == ["trained", "after_stage_1", "after_warmup", "untrained"]
    assert rows[3]["kl"] == 0 < rows[4]["kl"]
    assert "value_loss" in rows[5]

    add_metrics = RunFolder.add_metrics
    for stop in (3, 4, 5, 7):

        def add_or_stop(folder, row, stop=stop):
            if row["step"] == stop:
                raise MemoryError
            add_metrics(folder, row)

        with monkeypatch.context() as patch, suppress(MemoryError):
            patch.setattr(RunFolder, "add_metrics", add_or_stop)
            launch(*STAGES)
        assert summary_of(tmp_path / "run")["status"] == "failed"
    assert "Resuming after step 6" in launch(*STAGES).out
    assert_same_result(tmp_path / "whole", tmp_path / "run")


def test_written_demonstrations_train_as_the_policys_own_play_does(launch, no_report, tmp_path):
    assert "from 3 episodes" in launch("mode=demos", "demos.episodes=3", *LEAST, folder="demos").out
    assert "exists already" in launch("mode=demos", folder="demos").err
    file = tmp_path / "demos" / "demos.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    launch(*LEAST, "algo=sft", f"demos.file={file}", folder="read")
    launch(*LEAST, "algo=sft", "demos.episodes=3", folder="played")
    assert_same_result(tmp_path / "read", tmp_path / "played")


def test_demonstrations_can_keep_to_each_episodes_first_turns(launch, tmp_path):
    launch("mode=demos", "env=sprint", "demos.episodes=3", "demos.max_turns=2")
    rows = map(json.loads, (tmp_path / "run" / "demos.jsonl").read_text().splitlines())
    assert [row["prompt"][-1]["content"][:5] for row in rows] == ["Day 1", "Day 2"] * 3


def test_a_fully_fine_tuned_model_loads_as_any_other(launch, no_report, tmp_path):
    launch(*LEAST, "warmup=sft", "warmup.steps=2", "model.full_finetune=true", folder="full")
    launch(*LEAST, "mode=eval", f"model.name={tmp_path / 'full' / 'model'}")
    again, first = (summary_of(tmp_path / name)["scores"] for name in ("run", "full"))
    assert again["untrained"] == first["trained"]
    assert not (tmp_path / "full" / "adapter").exists()
    assert '"use_cache": true' in (tmp_path / "full" / "model" / "config.json").read_text()


@pytest.mark.parametrize(
    ("key", "weights"),
    [("model.adapter", "adapter"), pytest.param("model.name", "model", marks=pytest.mark.slow)],
)
def test_weights_from_a_run_that_has_not_finished_are_warned_of(
    launch, no_report, tmp_path, monkeypatch, key, weights
):
    first = (*LEAST, "algo=sft", "train.save_every=1", f"model.full_finetune={weights == 'model'}")
    add_metrics = RunFolder.add_metrics

    def add_or_stop(folder, row):
        if row["step"] == 2:
            raise MemoryError
        add_metrics(folder, row)

    def warnings_of(folder):
        launch(*LEAST, "mode=eval", f"{key}={tmp_path / 'first' / weights}", folder=folder)
        return " ".join(summary_of(tmp_path / folder)["warnings"])

    with monkeypatch.context() as patch, suppress(MemoryError):
        patch.setattr(RunFolder, "add_metrics", add_or_stop)
        launch(*first, folder="first")
    assert "had not finished (failed)" in warnings_of("early")
    launch(*first, folder="first")
    assert "had not finished" not in warnings_of("late")


def test_nf4_trains_by_sft_and_rl_and_its_adapter_is_plain(launch, no_report, tmp_path):
    tier = ("gpu_tier.quantisation=nf4", "gpu_tier.checkpointing=true")
    # Every group's rewards are equal here, so RL's gradient is that of the KL to uniform.
    stages = ("warmup=sft", "warmup.steps=2", "exploration=uniform_kl")
    assert launch(*LEAST, *tier, *stages).code == 0
    assert all(row["grad_norm"] > 0 for row in read_lines(tmp_path / "run" / "metrics.jsonl"))
    assert all(each.any() for each in load_file(tmp_path / "run" / WEIGHTS).values())


def test_the_tier_that_auto_picked_is_kept_on_another_machine(launch, no_report, monkeypatch):
    automatic = [each for each in LEAST if each != "gpu_tier=cpu"]
    assert "gpu_tier=cpu" in launch(*automatic).out
    monkeypatch.setattr("scrimmage.config.builder.nearest_tier", lambda: "t4")
    assert "already finished" in launch(*automatic).out


def run_preset(launch, tmp_path, name, *overrides):
    finished = launch(f"experiment={name}", *LEAST, "max_reply_tokens=12", *overrides)
    assert "decoding=free reward=shaped" in finished.out
    report = (tmp_path / "run" / "report.html").read_text()
    return summary_of(tmp_path / "run"), report


@pytest.mark.slow
def test_the_sprint_preset_is_evaluated_on_six_levels(launch, tmp_path):
    summary, report = run_preset(launch, tmp_path, "sprint_sft_grpo", "demos.episodes=2")
    assert len(summary["by_level"]) == 6
    assert "Held-out score by level" in report


@pytest.mark.slow
def test_the_code_review_preset_is_evaluated_three_times_with_traces(launch, tmp_path):
    summary, report = run_preset(launch, tmp_path, "code_review_ppo", "demos.episodes=2")
    assert list(summary["scores"])[:3] == ["trained", "after_warmup", "untrained"]
    assert "rejected → rejected" in report


@pytest.mark.slow
def test_the_cricket_preset_pays_for_form_and_then_for_play(launch, tmp_path):
    summary, _ = run_preset(launch, tmp_path, "cricket_two_stage")
    assert ([each["name"] for each in summary["stages"]], summary["level"]) == (
        ["form", "full"],
        "overs_5",
    )
    assert "after_form" in summary["scores"]


@pytest.mark.slow
def test_the_security_preset_goes_on_from_an_adapter(launch, tmp_path):
    launch(*LEAST, "env=security", "rollout=plan", "algo=sft", "max_reply_tokens=12", folder="sft")
    adapter = f"model.adapter={tmp_path / 'sft' / 'adapter'}"
    summary, report = run_preset(launch, tmp_path, "security_continuation", adapter)
    assert list(summary["by_level"]) == ["easy", "medium", "hard"]
    assert all("trained_vs_initial" in each["paired"] for each in summary["benchmarks"].values())
    assert "Fixed benchmarks" in report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algo"),
    [("security", "dapo"), ("code_review", "ppo"), ("sprint", "grpo"), ("boardroom", "reinforce")],
)
def test_a_cpu_rl_preset_begins_where_imitation_ended(launch, no_report, tmp_path, env, algo):
    small = (*LEAST, "max_reply_tokens=40")
    launch(f"experiment=cpu_{env}", *small, folder="first")
    launch(f"experiment=cpu_{env}_{algo}", *small, f"model.adapter={tmp_path / 'first/adapter'}")

    def played(folder, policy):  # without the rewards, which the second preset may shape
        return [
            (each["system_prompt"], [turn | {"reward": None} for turn in each["turns"]])
            for each in read_lines(tmp_path / folder / "episodes.jsonl")
            if each["policy"] == policy
        ]

    assert played("first", "trained") == played("run", "initial") != []


@pytest.mark.slow
def test_the_sokoban_preset_does_not_learn_from_the_solver(launch, no_report, monkeypatch):
    def refuse(env):
        raise UsageError("The solver was asked.")

    monkeypatch.setattr(Sokoban, "estimate", refuse)
    preset = ("experiment=cpu_sokoban", *LEAST)
    assert launch(*preset).code == 0
    assert "solver was asked" in launch(*preset, "rollout.continuations=null", folder="other").err


@pytest.mark.slow
def test_the_boardroom_preset_has_its_probe(launch, tmp_path):
    summary, report = run_preset(launch, tmp_path, "boardroom_reinforce", "eval.every=1")
    assert list(summary["probes"]["theory_of_mind"]["scores"]) == ["trained", "untrained", "chance"]
    assert "Validation score" in report


@pytest.mark.slow
@pytest.mark.parametrize("env", ENVS)
def test_policy_iteration_follows_dagger_in_every_environment(launch, no_report, tmp_path, env):
    stages = ("warmup=dagger", "warmup.steps=1", "algo=policy_iteration", "train.steps=1")
    small = ("wrappers.limit.turns=5", "rollout.group_size=4", "rollout.continuations=1")
    assert launch(*LEAST, f"env={env}", *stages, *small).code == 0
    assert [each["algo"] for each in summary_of(tmp_path / "run")["stages"]] == [
        "dagger",
        "policy_iteration",
    ]
    assert all(row["grad_norm"] > 0 for row in read_lines(tmp_path / "run/metrics.jsonl"))


@pytest.mark.slow
def test_what_the_paper_does_not_have_is_shown_wherever_a_result_is(launch, tmp_path):
    method = "branches valued by constant, KL to uniform 0.1"
    assert method in "".join(launch(*LEAST, "env=sprint").out.splitlines()[:3])
    assert method in launch("mode=report", f"runs={tmp_path}").out
    assert method in (tmp_path / "run/report.html").read_text()
