"""From the curriculum, the warm-up and the algorithm to a list of stages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Annotated, Any

from hydra import compose
from omegaconf import OmegaConf
from pydantic import Field, PositiveFloat
from pydantic.dataclasses import dataclass

from algos.curricula import OneLevel
from algos.hardware import Hardware
from algos.rollouts import Rollout
from algos.rollouts.demos import DemoSettings, DemoSource
from algos.rollouts.runner import EnvFactory
from algos.rollouts.tasks import TaskSampler
from rlenvs import Task, UsageError
from rlenvs.core.errors import CHECKED, require_known
from rlenvs.seeding import derive_seed
from scrimmage.config.instantiate import build, naming_errors
from scrimmage.config.job import Stage
from scrimmage.config.settings import Settings
from scrimmage.runtime import ranks
from scrimmage.store.records import key_of
from scrimmage.store.settings import flatten

if TYPE_CHECKING:
    from algos.trainers.base import TrainingSetup

_DEFAULT_LEVELS, _DEFAULT_STAGES, _DEFAULT_WARMUP_STEPS = 3, 2, 40


@dataclass(frozen=True, config=CHECKED)
class _Changes:
    """What one of `curriculum.stages` changes. The rest is as the run has it."""

    name: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    share: PositiveFloat = 1.0
    algo: str | None = None
    learning_rate: float | None = None
    reward: str | dict[str, Any] | None = None
    level: str | None = None
    levels: list[str] | None = None
    weights: list[float] | None = None


@dataclass(frozen=True, config=CHECKED)
class _Staged:
    stages: Annotated[list[_Changes], Field(min_length=1)]


def stage_configs(
    config: Mapping[str, Any], choices: Mapping[str, str], levels: list[str]
) -> list[dict[str, Any]]:
    """Each stage's whole config. It is stored with the run, so nothing in it is only a name."""
    curriculum = dict(config["curriculum"] or {})
    if curriculum.get("levels", ()) is None:
        curriculum["levels"] = levels[:_DEFAULT_LEVELS]
    if curriculum.get("stages", ()) is None:
        curriculum["stages"] = [{"level": level} for level in levels[:_DEFAULT_STAGES]]
    plain = {"name": choices["algo"], "option": choices["algo"], "share": 1.0}
    plain |= {"algo": config["algo"], "reward": config["reward"], "curriculum": curriculum}
    if "stages" not in curriculum:
        return [plain]
    with naming_errors("curriculum"):
        stages = _Staged(**curriculum).stages
    return [
        plain | {"name": f"stage_{number}"} | _changed(changes, config, choices)
        for number, changes in enumerate(stages, 1)
    ]


def _changed(
    changes: _Changes, config: Mapping[str, Any], choices: Mapping[str, str]
) -> dict[str, Any]:
    def option(group: str, name: str | None) -> Any:
        if name in (None, choices[group]):
            return config[group]  # with the run's own overrides
        context = [f"{each}={choices[each]}" for each in ("env", "rollout")]
        context += [f"model.full_finetune={config['model']['full_finetune']}"]
        context += [f"exploration.{key}={each}" for key, each in config["exploration"].items()]
        return OmegaConf.to_container(
            compose("config", [*context, f"{group}={name}"])[group], resolve=True
        )

    if changes.level and changes.levels:
        raise UsageError("A stage takes level or levels, not both.")
    algo = option("algo", changes.algo)
    if changes.learning_rate is not None:
        algo = algo | {"learning_rate": changes.learning_rate}
    if isinstance(changes.reward, dict):
        reward = OmegaConf.to_container(OmegaConf.merge(config["reward"], changes.reward))
    else:
        reward = option("reward", changes.reward)
    curriculum = {
        "_target_": "algos.curricula.Mixture",
        "levels": changes.levels or [changes.level or config["level"]],
        "weights": changes.weights,
    }
    named = {"name": changes.name, "option": changes.algo}
    return {key: value for key, value in named.items() if value} | {
        "share": changes.share,
        "algo": algo,
        "reward": reward,
        "curriculum": curriculum,
    }


def require_reach(config: Mapping[str, Any], overrides: Sequence[str]) -> None:
    """Refuse a typed setting that every stage overrules: a sweep over it would vary nothing."""

    def under(node: Mapping[str, Any], key: str) -> dict[str, Any]:
        return {name: each for name, each in flatten(node) if f"{name}.".startswith(f"{key}.")}

    for key in map(key_of, overrides):
        if key.startswith(("algo.", "reward.")) and not any(
            under(stage, key) == under(config, key) for stage in config["stages"]
        ):
            raise UsageError(
                f"{key} reaches no stage, since each sets its own. Change curriculum.stages, "
                "as in curriculum.stages.0.learning_rate=1e-5."
            )


def task_sampler_of(
    node: Mapping[str, Any], env_factory: EnvFactory, settings: Settings, adapter: str | None
) -> TaskSampler:
    """`adapter` is the digest of one to go on from. It has met the tasks of the bare seed."""
    curriculum, env_factory = (
        build(node, "curriculum"),
        replace(env_factory, composer=build(node, "reward")),
    )
    for level in curriculum.levels:
        require_known("level in the curriculum", level, env_factory.new_dialogue().env.levels)
    env_factory.composer.check(env_factory.start(Task(curriculum.levels[0], 0)).env)
    train = settings.train
    seed = derive_seed(settings.seed, adapter) if adapter and not train.scenarios else settings.seed
    return TaskSampler(env_factory, curriculum, seed, train.scenarios, train.wide_seeds)


def build_stages(
    config: Mapping[str, Any],
    task_samplers: Sequence[TaskSampler],
    settings: Settings,
    hardware: Hardware,
    warmup_name: str,
    extended_from: Sequence[int] = (),
) -> list[Stage]:
    """The steps by which a run has been extended all go to its last stage."""
    from algos.rollouts.model_agent import Decoding  # these load torch
    from algos.trainers.base import TrainingSetup

    nodes, train = config["stages"], settings.train
    shares = [0.0, *accumulate(node["share"] for node in nodes)]
    at_first = extended_from[0] if extended_from else train.steps
    ends = [*(round(at_first * each / shares[-1]) for each in shares[:-1]), train.steps]
    lengths = [end - start for start, end in pairwise(ends)]
    if not all(lengths):
        raise UsageError(
            f"train.steps={train.steps} leaves one of {len(nodes)} stages no step. Raise it."
        )
    rollout, constrained = build(config, "rollout"), settings.decoding == "constrained"
    if not isinstance(rollout, Rollout):
        raise UsageError("A rollout has `groups`, `group_size` and `collect(request)`.")
    decoding = Decoding(constrained, train.temperature, train.top_p, settings.max_reply_tokens)
    engine = None if config["engine"] is None else build(config, "engine")

    def stage(name: str, option: str, algorithm: Any, tasks: TaskSampler, steps: int) -> Stage:
        setup = TrainingSetup(
            tasks, rollout, decoding, DemoSource(settings.demos, tasks), algorithm.steps or steps
        )
        return Stage(name, option, algorithm, setup, engine)

    stages = [
        stage(node["name"], node["option"], build(node, "algo"), tasks, steps)
        for node, tasks, steps in zip(nodes, task_samplers, lengths, strict=True)
    ]
    if config["warmup"] is not None:
        warmup = build(config, "warmup")
        stages.insert(
            0, stage("warmup", warmup_name, warmup, task_samplers[0], _DEFAULT_WARMUP_STEPS)
        )
    if ranks.is_main():  # a check may play an episode
        _check(stages, config, settings, hardware)
    if extended_from:
        _require_extensible(stages[-1])
    return stages


def _require_extensible(stage: Stage) -> None:
    algorithm: Any = stage.algorithm
    has_own_length = getattr(algorithm, "steps", None) or getattr(algorithm, "epochs", None)
    if algorithm.needs.demonstrations and (has_own_length or not stage.setup.demos.is_fixed):
        raise UsageError(
            "This run cannot be extended: its SFT has a length of its own, or made only the "
            "demonstrations that its steps needed. Go on from model.adapter in another folder."
        )


def _of_each_part(setup: "TrainingSetup", demos: DemoSettings) -> Iterator["TrainingSetup"]:
    """A check looks at one example episode, and a mixture's parts may differ in anything."""
    tasks = setup.task_sampler
    for level in dict.fromkeys(tasks.curriculum.levels) if tasks.env_factory.parts else ():
        own = replace(tasks, curriculum=OneLevel(level))
        yield replace(
            setup, task_sampler=own, demos=setup.demos if demos.file else DemoSource(demos, own)
        )


def _check(
    stages: Sequence[Stage], config: Mapping[str, Any], settings: Settings, hardware: Hardware
) -> None:
    from algos.models import tiny  # it loads torch

    if len({stage.name for stage in stages}) < len(stages):
        raise UsageError("Two stages have the same name. Give each its own.")
    if settings.demos.file and not any(stage.algorithm.needs.demonstrations for stage in stages):
        raise UsageError("demos.file is read only by SFT. Add algo=sft or warmup=sft.")
    for stage in stages:
        for setup in (stage.setup, *_of_each_part(stage.setup, settings.demos)):
            stage.algorithm.check(setup)
            if stage.engine:
                stage.engine.check(stage.algorithm, setup, hardware)
        if stage.engine is None:
            continue
        starts_as_stored = stage is stages[0] and config["model"]["name"] != tiny.NAME
        needs_reference = config["model"]["full_finetune"] and stage.algorithm.needs.reference
        if needs_reference and not starts_as_stored:
            raise UsageError(
                "Under full fine-tuning, engine=trl takes the KL to the stored model, and not to "
                "where a stage began. Set algo.loss.kl_weight=0, or use engine=native."
            )
