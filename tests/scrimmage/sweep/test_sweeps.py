import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from filelock import FileLock

import sweeps
from algos.trainers.rl import RLTrainer
from rlenvs.code_review._sandbox import bubblewrap
from scrimmage.sweep.launchers import provision
from scrimmage.sweep.workers import _locks
from tests.support.runs import LAUNCH, LEAST, assert_same_result, summary_of, table_of, wait_for

READY = {"algos": 15, "curricula": 15, "dapo": 18, "hyperparameters": 36, "matrix": 15, "seeds": 3}


@pytest.fixture
def sweep(launch, tmp_path):
    return lambda *arguments: launch("-m", f"hydra.sweep.dir={tmp_path / 'sweep'}", *arguments)


@pytest.fixture
def jobs_of(sweep, monkeypatch):
    """Build a sweep's jobs, for one seed, without running them."""

    def build(name, *arguments):
        jobs = []
        monkeypatch.setattr("scrimmage.training.run.run", lambda job, _: jobs.append(job))
        out = sweep(f"+sweep={name}", "seed=0", "model=tiny", "gpu_tier=cpu", *arguments).out
        assert "Skipped" not in out
        return jobs

    return build


def test_jobs_keep_to_themselves_and_a_second_go_does_only_what_is_left(
    sweep, launch, no_report, tmp_path, monkeypatch
):
    train, folder = RLTrainer.train, tmp_path / "sweep"
    arguments = (*LEAST, "algo=sft,dapo,gigpo,grpo", "rollout=branch")

    def train_unless_dapo(trainer, steps_done):
        return (
            sys.exit("no luck") if trainer._algorithm.group_filter else train(trainer, steps_done)
        )

    with monkeypatch.context() as patch:
        patch.setattr(RLTrainer, "train", train_unless_dapo)
        assert sweep(*arguments).code == 1
    statuses = [summary_of(folder / str(number))["status"] for number in range(4)]
    assert statuses == ["finished", "failed", "failed", "finished"]
    assert "train_unless_dapo" in (folder / "1" / "traceback.txt").read_text()
    listed = {row["runs"]: row["reason"] for row in table_of(folder)}
    assert "no luck" in listed["1"]
    assert "Use rollout=episode" in listed["2"]
    launch(*LEAST)
    assert_same_result(tmp_path / "run", folder / "3")

    again = sweep(*arguments)
    assert (again.code, again.out.count("already finished")) == (1, 2)  # gigpo never ran
    assert [row["algo"] for row in table_of(folder) if row["seeds"]] == ["sft", "dapo", "grpo"]
    assert not list(folder.rglob("traceback.txt"))


def test_a_sweep_never_passes_off_another_sweeps_result(sweep, no_report, tmp_path):
    folder, evaluate = tmp_path / "sweep", ("mode=eval", "eval.episodes=2")
    assert sweep(*evaluate, "policy=scripted,oracl").code == 1
    assert sweep(*evaluate, "policy=scripted,oracle", "logger=none").code == 0
    assert "job 1 differs in: " in sweep(*evaluate, "policy=scripted,oracl").err
    assert "job 1 differs in: " in sweep(*evaluate, "policy=scripted").err
    with FileLock(folder / ".sweep.lock"):
        assert "Another sweep" in sweep(*evaluate, "policy=scripted,oracle").err

    stored = folder / "1" / "config.yaml"  # as if a default had been edited since
    stored.write_text(stored.read_text().replace("team: herons", "team: otters"))
    assert "env.team=otters, not herons" in sweep(*evaluate, "policy=scripted,oracle").out
    assert [row["table"].rpartition("=")[2] for row in table_of(folder)] == ["herons", "otters"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("mode=eval policy=scripted baseline=scriptd", 1),
        ("mode=audit level=x,y", 1),
        ("+sweep=rewards env=cricket,sprint", 2),
        ("+sweep=dapo algo=dapo", 2),
    ],
)
def test_a_sweep_that_would_mislead_does_not_succeed(sweep, no_report, arguments, code):
    assert sweep(*arguments.split()).code == code


@pytest.mark.parametrize("values", ["eval.episodes=2,x", "level=a,b", "level=chase,b"])
def test_a_value_with_which_no_job_runs_is_a_failure(sweep, no_report, tmp_path, values):
    assert sweep("mode=eval", "policy=scripted", values).code == 1
    assert summary_of(tmp_path / "sweep" / "1")["status"] == "failed"


def test_a_combination_is_skipped_if_its_values_run_in_others(sweep, no_report, tmp_path):
    grid = ("env=cricket,sprint", "level=null,defend", "eval.episodes=2")
    done = sweep("mode=eval", "policy=scripted", *grid)
    assert (done.code, summary_of(tmp_path / "sweep" / "3")["status"]) == (0, "skipped")
    assert "Run 1 of 4: " in done.out
    assert "Run 2 of 4, about 0:00:" in done.out


def test_what_the_machine_lacks_is_a_failure_and_no_skip(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("rlenvs.code_review._sandbox.shutil", SimpleNamespace(which=lambda _: None))
    monkeypatch.setattr("rlenvs.code_review._env.draw", lambda *_: bubblewrap(as_root=False))
    assert sweep("env=code_review", "mode=eval", "policy=oracle").code == 1
    assert summary_of(tmp_path / "sweep" / "0")["status"] == "failed"


def test_an_interrupted_sweep_lists_what_it_never_began(sweep, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("scrimmage.training.run.conclude", interrupt)
    assert sweep("mode=eval", "policy=scripted,oracle").code == 130
    assert [row["status"] for row in table_of(tmp_path / "sweep")] == ["interrupted", "missing"]


def test_a_run_returns_its_held_out_score(sweep, no_report, tmp_path, monkeypatch):
    returned = []
    on_end = lambda _, job_return, **__: returned.append(job_return.return_value)  # noqa: E731
    monkeypatch.setattr("scrimmage.sweep.callback.Sweep.on_job_end", on_end)
    sweep("mode=eval", "policy=scripted", "eval.split=validation")
    assert returned == [summary_of(tmp_path / "sweep" / "0")["scores"]["scripted"]["mean"]]


@pytest.mark.slow
def test_jobs_run_in_parallel_through_joblib(sweep, tmp_path):
    policies = "policy=scripted,oracle,nobody"
    assert sweep("hydra/launcher=joblib", "mode=eval", policies, "eval.episodes=12").code == 1
    rows = table_of(tmp_path / "sweep")
    assert [(row["policy"], row["status"]) for row in rows] == [
        ("scripted", "finished"),
        ("oracle", "finished"),
        ("", "failed"),
    ]


@pytest.mark.slow
def test_under_joblib_a_killed_job_spares_the_other_and_a_signal_saves_it(tmp_path):
    arguments = ["-m", *LEAST, "hydra/launcher=joblib", "seed=0,1", f"hydra.sweep.dir={tmp_path}"]
    arguments += ["train.steps=9999", "train.save_every=9999", "eval.every=null"]
    parent = psutil.Popen([sys.executable, LAUNCH, *arguments])

    def steps(job):
        log = tmp_path / job / "metrics.jsonl"
        return log.read_text().count("\n") if log.exists() else 0

    try:
        wait_for(lambda: steps("0") and steps("1"))
        lock = str(tmp_path / "0" / ".lock")
        next(each for each in parent.children(recursive=True) if lock in _locks(each)).kill()
        before = steps("1")
        wait_for(lambda: (tmp_path / "0" / "traceback.txt").exists() and steps("1") > before + 3)
    finally:
        parent.terminate()
    assert parent.wait(90) == 130
    assert [row["status"] for row in table_of(tmp_path)] == ["failed", "interrupted"]
    assert int(max(tmp_path.glob("1/checkpoints/*.pt")).stem[5:]) >= steps("1") - 1


@pytest.mark.slow
def test_every_ready_sweep_builds_all_its_jobs(jobs_of):
    names = {path.stem for path in Path(sweeps.__file__).parent.glob("sweep/*.yaml")}
    assert names == {*READY, "benchmark", "engines", "rewards"}
    built = {name: jobs_of(name, "env=sprint") for name in READY}
    assert {name: 3 * len(jobs) for name, jobs in built.items()} == READY
    assert {job.settings.eval.split for job in built["hyperparameters"]} == {"validation"}
    assert len({tuple(job.levels) for job in built["curricula"]}) == 1
    assert len({job.stages[0].setup.rollout for job in built["algos"]}) == 1
    ladder = [job.stages[0].algorithm for job in built["dapo"]]
    ends = [job.stages[0].algorithm for job in jobs_of("seeds", "algo=grpo,dapo", "algo.epochs=2")]
    assert (len(set(ladder)), [ladder[0], ladder[-1]]) == (6, ends)


def test_the_benchmark_gives_every_algorithm_the_same_task(jobs_of):
    jobs = jobs_of("benchmark")
    assert len({job.choices["algo"] for job in jobs}) == 8
    tasks = {(job.choices["env"], *job.levels, job.config["env"]["max_steps"]) for job in jobs}
    assert tasks == {("babyai", "GoToObj", 12)}
    assert len({job.stages[0].setup.rollout for job in jobs}) == 1


def test_the_benchmark_gives_more_steps_to_an_algorithm_whose_steps_cost_less(jobs_of):
    steps = {job.choices["algo"]: job.settings.train.steps for job in jobs_of("benchmark")}
    assert steps["sft"] > steps["grpo"]
    typed = jobs_of("benchmark", "algo=sft,rloo", "train.steps=7")
    assert [job.settings.train.steps for job in typed] == [7, 7]


def test_the_engines_sweep_changes_nothing_but_the_engine(jobs_of):
    native, trl = jobs_of("engines")
    assert [job.choices["engine"] for job in (native, trl)] == ["native", "trl"]
    assert {**native.config, "engine": None} == {**trl.config, "engine": None}


def test_the_rewards_sweep_leaves_out_each_of_this_environments_components(jobs_of):
    def paid(job):
        composer = job.stages[0].setup.task_sampler.env_factory.composer
        return {name for name, each in (composer.weights | composer.averaged).items() if each}

    whole, *others = map(paid, jobs_of("rewards", "env=boardroom"))
    assert len(whole) > 2
    assert sorted([*(whole - each)] for each in others) == sorted([name] for name in whole)


def test_slurm_takes_its_resources_from_a_tier_that_must_be_named(sweep, launch, monkeypatch):
    slurm, asked, tasks = "hydra/launcher=submitit_slurm", [], []
    assert "Add -m" in launch(slurm, "gpu_tier=cpu").err
    assert "as in gpu_tier=a100" in sweep(slurm).err
    assert "Drop hydra/launcher" in sweep(slurm, "gpu_tier=cpu", "mode=fetch").err

    def note(config):
        provision(config)
        keys = ("gpus_per_node", "mem_gb", "max_num_timeout")
        asked.append([config.hydra.launcher[key] for key in keys])
        tasks.append(config.hydra.launcher.tasks_per_node)
        sys.exit()

    monkeypatch.setattr("scrimmage.sweep.callback.provision", note)
    for tier in ("cpu", "t4", "a10g", "a100", "h100"):
        sweep(slurm, f"gpu_tier={tier}")
    sweep(slurm, "gpu_tier=t4", "hydra.launcher.max_num_timeout=0", "hydra.launcher.gres=gpu:t4:1")
    assert asked == [[None, 8, 20], *([1, gb, 20] for gb in (16, 32, 64, 64)), [None, 16, 0]]
    for several in ("gpus_per_node", "tasks_per_node"):
        sweep(slurm, "gpu_tier=t4", f"hydra.launcher.{several}=4")
        assert (asked[-1], tasks[-1]) == ([4, 64, 20], 4)
