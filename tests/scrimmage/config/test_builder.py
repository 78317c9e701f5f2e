from inspect import signature
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from hydra.utils import get_class

import conf
from scrimmage.config.builder import resolve_tier
from tests.support.jobs import job_for

OPTIONS = sorted(
    f"{path.parent.name}={path.stem}" for path in Path(conf.__file__).parent.glob("*/*.yaml")
)
PRESETS = [each for each in OPTIONS if each.startswith("experiment=")]


NEED_A_SERVER = ("env=http", "env=openenv", "reward=server")  # tests/rlenvs/remote builds these


@pytest.mark.parametrize("option", [each for each in OPTIONS if each not in NEED_A_SERVER])
def test_every_option_of_every_group_builds(option):
    needs = {"rollout=plan": ["env=security"], "env=dataset": ["env.data=examples/sums.jsonl"]}
    needs |= {f"{each}=distil": [f"{each}.teacher.name=tiny-random"] for each in ("algo", "warmup")}
    needs["reply=words"] = ["env=sprint"]
    needs["env=agent"] = ["env.function=examples.triage_agent.run"]
    needs["env=mixture"] = ["+env.parts.sprint=1"]
    needs["reward=reward_model"] = ["rollout=episode", "reward.functions.reward_model.name=org/rm"]
    judge = ("url=http://127.0.0.1/v1", "model=judge", "rubric=Bold.")
    needs["reward=judge"] = ["rollout=episode", *(f"reward.functions.judge.{x}" for x in judge)]
    needs["engine=trl"] = ["decoding=free"]
    job = job_for(option, *needs.get(option, []))
    group, name = option.split("=")
    assert job.choices[group] == name
    assert (
        sum(stage.setup.steps for stage in job.stages if stage.name != "warmup")
        == job.settings.train.steps
    )
    assert job.model.name


@pytest.mark.parametrize("preset", [each for each in PRESETS if "=cpu_" not in each])
def test_a_recipe_is_free_and_shaped_and_one_override_undoes_that(preset):
    for extra, expected in (
        ((), ("free", "shaped")),
        (("regime=default",), ("constrained", "default")),
    ):
        job = job_for(preset, *extra)
        assert (job.settings.decoding, job.choices["reward"]) == expected


def test_another_option_keeps_those_of_a_presets_settings_that_it_has():
    (dapo,) = job_for("experiment=sprint_sft_grpo", "warmup=none", "algo=dapo").stages
    assert (dapo.algorithm.learning_rate, dapo.algorithm.loss.kl_weight) == (5e-6, 0.04)
    assert (
        job_for("experiment=code_review_ppo", "algo=sft").stages[1].algorithm.learning_rate == 3e-5
    )
    (grpo,) = job_for("experiment=boardroom_reinforce", "algo=grpo", "rollout=episode").stages
    assert (grpo.algorithm.loss.average_over, grpo.setup.rollout.groups) == ("sequences", 4)
    (only,) = job_for("experiment=cricket_two_stage", "curriculum=none").stages
    assert only.setup.task_sampler.curriculum.levels == ["overs_5"]


def test_a_stages_reward_settings_change_the_runs():
    job = job_for("curriculum=staged", "curriculum.stages=[{reward:{weights:{invalid:-2}}}]")
    assert job.stages[
        0
    ].setup.task_sampler.env_factory.composer.weights == job.env_factory.composer.weights | {
        "invalid": -2
    }


def test_a_tier_sets_the_model_unless_the_user_or_a_preset_does():
    assert job_for("gpu_tier=t4").model.name == "Qwen/Qwen3-0.6B"
    assert job_for("gpu_tier=t4", "model=tiny").model.name == "tiny-random"
    for tier, group_size in (("t4", 2), ("a10g", 4)):
        job = job_for("experiment=sprint_sft_grpo", f"gpu_tier={tier}")
        assert job.model.name == "Qwen/Qwen2.5-1.5B-Instruct"
        assert job.stages[-1].setup.rollout.group_size == group_size


@pytest.mark.parametrize(
    ("instructions", "typed", "dtype"),
    [
        (None, [], "float32"),
        ("amx_tile", [], "bfloat16"),
        ("avx512_bf16", [], "bfloat16"),
        ("avx512_bf16", ["gpu_tier=cpu"], "float32"),
        ("avx512_bf16", ["gpu_tier.dtype=float32"], "float32"),
    ],
)
def test_auto_takes_bfloat16_on_a_cpu_that_has_it(monkeypatch, instructions, typed, dtype):
    for each in ("amx_tile", "avx512_bf16"):
        monkeypatch.setattr(f"torch.cpu._is_{each}_supported", lambda has=each == instructions: has)
    with initialize_config_module("conf", version_base="1.3"):
        assert resolve_tier(compose("config", typed), typed, "cpu").gpu_tier.dtype == dtype


def test_exploration_none_reaches_every_stage():
    stages = ("curriculum=staged", "curriculum.stages=[{algo:grpo},{algo:dapo},{algo:ppo}]")
    for option, weight in (("uniform_kl", 0.1), ("none", 0)):
        job = job_for(*stages, f"exploration={option}")
        assert [each.algorithm.loss.uniform_kl_weight for each in job.stages] == [weight] * 3


def test_a_stage_changes_only_what_it_names():
    stages = "[{algo:sft},{share:3,level:defend,learning_rate:1e-5,reward:shaped},{algo:dapo}]"
    job = job_for(f"curriculum.stages={stages}", "curriculum=staged", "algo.loss.kl_weight=0.3")
    sft, own, dapo = job.stages
    assert [(each.algo, each.setup.steps) for each in job.stages] == [
        ("sft", 18),
        ("grpo", 54),
        ("dapo", 18),
    ]
    assert (own.algorithm.learning_rate, own.algorithm.loss.kl_weight) == (1e-5, 0.3)
    assert (dapo.algorithm.loss.clip_high, dapo.algorithm.loss.kl_weight) == (0.28, 0)
    assert "coherence" in own.setup.task_sampler.env_factory.composer.averaged
    assert not dapo.setup.task_sampler.env_factory.composer.averaged
    assert sft.setup.task_sampler.curriculum.levels == ["chase"]
    assert job.levels == ["chase", "defend"]


def test_an_object_built_in_python_has_the_defaults_of_its_yaml():
    def compare(node):
        if "_target_" in node:
            for name, parameter in signature(get_class(node["_target_"])).parameters.items():
                default = getattr(parameter.default, "default", parameter.default)
                if name == "llm":  # optional as a whole
                    yield from compare(node[name] | {"_target_": "rlenvs.cricket._llm.Settings"})
                elif name == "neglect_weight":  # the algorithms that share a loss differ in it
                    assert default == 0
                elif isinstance(default, str | int | float | None):
                    assert node.get(name) == default, name
                    yield name
        for child in node.values():
            yield from compare(child) if isinstance(child, dict) else ()

    assert {"team", "timeout", "scale", "reached_by", "divide_by_std"} <= set(
        compare(job_for("gpu_tier=cpu").config)
    )


def test_the_shaped_reward_has_its_stated_proportions():
    composer = job_for("reward=shaped", "rollout=episode").env_factory.composer
    extras = {"plan_commitment": 0.1, "validity": 0.05}
    assert composer.averaged.items() >= extras.items()
    total = sum(map(abs, (composer.weights | composer.averaged).values())) - sum(extras.values())
    assert composer.weights["result"] / total == pytest.approx(0.55)
    branch = job_for("reward=shaped").env_factory.composer
    assert sum(branch.weights.values()) == branch.weights["result"] == 0.45
    assert branch.averaged["validity"] == 0.15
    assert sum(branch.averaged.values()) == pytest.approx(0.4 + 0.15)


@pytest.mark.parametrize("rollout", ["episode", "branch"])
def test_a_reward_weight_can_be_changed_under_either_rollout(rollout):
    changes = ("reward=shaped", f"rollout={rollout}", "reward.averaged.coherence=2")
    composer, turns = job_for(*changes).env_factory.composer, [{"coherence": 0.5}]
    assert composer.branch_reward(turns, {}) == composer.turn_reward(turns, last=True) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env=criket", "Unknown env 'criket'. Did you mean 'cricket'?"),
        ("algo=a2c", "Choose from: cispo, dagger, dapo"),
        ("reward=shapd", "Choose from: default, form, judge"),
        ("algos=grpo", "Unknown setting 'algos'. Did you mean 'algo'?"),
        ("train.stpes=3", "Did you mean 'train.steps'?"),
        ("env=security env.repeets=false", "Did you mean 'env.repeats'?"),
        ("env.level=chase", "Did you mean 'level'?"),
        ("+train.stpes=3", "Unknown setting 'train.stpes'"),
        ("+sede=3", "Unknown setting 'sede'"),
        ("+env.overs=3", "Unknown setting 'env.overs'"),
        ("+algo.loss.beta=3", "Unknown setting 'algo.loss.beta'"),
        ("+wrappers.history.last=3", "Unknown setting 'wrappers.history.last'"),
        ("+reward.weights.rums=1", "Did you mean 'runs'?"),
        ("~env", "env"),
        ("env=null", "must be a string"),
        ("train.steps", "key=value"),
        ("seed=0,1", "-m"),
        ("seed=${nowhere}", "nowhere"),
        ("train.steps=many", "train.steps=many is invalid. Input should be a valid integer"),
        ("train.steps=0", "greater than 0"),
        ("train.temperature=0", "train.temperature=0"),
        ("train.top_p=1.5", "train.top_p=1.5"),
        ("eval.episodes=1", "greater than or equal to 2"),
        ("algo.learning_rate=nan", "algo.learning_rate=nan"),
        ("algo.loss.average_over=rows", "algo.loss.average_over=rows"),
        ("algo.advantage._target_=algos.advantages.Best", "algos.advantages.Best"),
        ("rollout.group_size=1", "rollout.group_size=1"),
        ("rollout.reached_by=magic", "Choose from: model, random"),
        ("wrappers.history.turns=-1", "wrappers.history.turns=-1"),
        ("reward.clip=[1,0]", "low < high"),
        ("wrappers.history=null", "wrappers.history.turns=0"),
        ("wrappers=null", "are needed"),
        ("~wrappers.limit", "are needed"),
        ("train=null", "train=None"),
        ("curriculum.level=chse", "Did you mean 'chase'?"),
        ("algo.learning_rate=1e39", "less than or equal to 1"),
        ("eval.temperature=1e-45", "0 for greedy"),
        ("mode=trian", "'train', 'eval', 'play'"),
        ("decoding=greedy", "'constrained' or 'free'"),
        ("level=overs_21", "Unknown level 'overs_21'"),
        ("env.tools=some", "env.tools=some"),
        ("env.team=heron", "Did you mean 'herons'?"),
        ("env.team=jackals", "cannot play themselves"),
        ("eval.benchmark=finals", "Choose from: pitches, pressure"),
        ("mode=eval policy=scriptd", "Did you mean 'scripted'?"),
        ("policy=scripted", "Add mode=eval"),
        ("algo=gigpo rollout=branch", "Use rollout=episode"),
        ("algo=reinforce +algo.epochs=2", "only for the weights that sampled"),
        ("algo=sft algo.epochs=2", "demos.episodes"),
        ("algo=sft demos.policy=expert", "no policy 'expert'"),
        ("algo=sft demos.file=absent.jsonl", "demos.file=absent.jsonl is invalid"),
        ("demos.file=absent.jsonl", "read only by SFT"),
        ("rollout=plan", "cannot be played as one plan"),
        ("curriculum=mixture curriculum.weights=[1,2]", "one weight each"),
        ("curriculum=interleave curriculum.levels=[chase,defned]", "Did you mean 'defend'?"),
        ("curriculum=adaptive rollout.reached_by=scripted", "reached_by=model"),
        ("curriculum=staged train.steps=1", "no step"),
        ("curriculum=staged curriculum.stages=[{algo:grpoo}]", "Did you mean 'grpo'?"),
        (
            "curriculum=staged curriculum.stages=[{lr:1}]",
            "Unknown setting 'curriculum.stages.0.lr'",
        ),
        ("curriculum=staged curriculum.stages=[{name:a},{name:a}]", "same name"),
        ("experiment=cricket_two_stage algo.learning_rate=1e-7", "reaches no stage"),
        ("warmup=sft warmup.steps=2 warmup.epochs=3", "not both"),
        ("algo=ppo curriculum=adaptive rollout.max_turns=2", "no max_turns"),
        ("rollout=branch curriculum=adaptive rollout.max_turns=2", "no max_turns"),
        ("env=boardroom rollout=plan", "its own form of reply"),
        ("env=boardroom reply=words", "its own format for replies"),
        ("algo=distil", "algo.teacher.name=None is invalid"),
        ("algo=dagger algo.expert=api", "endpoint.url"),
        ("mode=demos curriculum=staged", "follows no stages"),
        ("eval.levels=[chase,overs_0]", "overs_0"),
        ("model.full_finetune=true gpu_tier.quantisation=nf4", "Quantised weights"),
        ("experiment=security_continuation model=tiny", "model.adapter=outputs/RUN/adapter"),
        ("model.thinking=true", "decoding=free"),
        ("model.name=nobody/no-such-model", "Cannot load the model 'nobody/no-such-model'"),
        ("model.name=/no/such/folder", "Cannot load the model '/no/such/folder'"),
        ("model=tiny model.adapter=no/such/adapter", "neither a folder nor an id"),
        ("model=tiny model.adapter=nobody/no-such-adapter", "Cannot find the adapter"),
        ("algo=sft demos.file=.", "Cannot read the demonstrations"),
        ("model=tiny model.adapter=.", "no adapter_config.json"),
        ("model=tiny max_reply_tokens=20000", "outgrow"),
    ],
)
def test_a_mistake_gets_a_short_message_before_any_work(
    launch, offline, tmp_path, arguments, message
):
    code, _, err = launch(*arguments.split())
    assert code == 2
    assert message in err
    assert len(err) < 600
    assert "Traceback" not in err
    assert not (tmp_path / "run").exists()


def test_a_run_folder_that_is_a_file_is_named(launch, tmp_path):
    (tmp_path / "run").write_text("mine")
    assert "choose another hydra.run.dir" in launch("model=tiny").err
