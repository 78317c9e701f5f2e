"""RL's defaults are for a model that starts from nothing. They would undo one that is good."""

from typing import Any

from hydra import compose
from omegaconf import DictConfig, OmegaConf

from scrimmage.config.user_dir import BUILT_IN
from scrimmage.runtime.console import say
from scrimmage.store.records import Launch, key_of
from scrimmage.store.settings import flatten, preferred_name

_LEARNING_RATE_FACTOR = 0.1
_KL_WEIGHT = 0.04  # GRPO's paper's
_CRITIC_WARMUP_RATIO = 0.1
_IMITATION = ("sft", "dagger", "distil")
_PRESETS = ("experiment", "sweep")
_OTHER_DEFAULTS = ("algo=sft", "exploration=none")


def protect_trained_policy(config: DictConfig, launch: Launch, given: Launch) -> None:
    """After a warm-up, an imitation stage or an adapter, change the defaults that nobody chose.

    `config` was composed from `given`, and `launch` differs from that only in a resumed run.
    """
    stages = OmegaConf.select(config, "curriculum.stages") or ()
    imitates = any(isinstance(x, DictConfig) and x.get("algo") in _IMITATION for x in stages)
    is_rl = config.algo.get("_target_") == "algos.trainers.PolicyGradient"
    if not (is_rl and not config.algo.get("teacher")):
        return
    if not (config.warmup or config.model.get("adapter") or imitates):
        return
    if not (BUILT_IN[0] / "algo" / f"{(algo := launch.choices['algo'])}.yaml").exists():
        return  # the user's own
    typed = {preferred_name(key_of(each)) for each in launch.overrides}
    usual = compose("config", [f"algo={algo}"])
    wanted: dict[str, Any] = {
        "algo.learning_rate": float(f"{usual.algo.learning_rate * _LEARNING_RATE_FACTOR:g}"),
        "algo.loss.kl_weight": _KL_WEIGHT if usual.algo.loss.kl_weight else 0.0,
        "algo.critic.warmup_ratio": _CRITIC_WARMUP_RATIO,
    }
    if not typed & {"exploration", "algo.loss.uniform_kl_weight"}:
        wanted["exploration.uniform_kl_weight"] = 0.0
    changed, chosen = [], typed | _set_by_presets(given)
    for key, value in wanted.items():
        now = OmegaConf.select(config, key)
        if key not in chosen and now not in (None, value) and now == OmegaConf.select(usual, key):
            OmegaConf.update(config, key, value)
            changed.append(f"{key}={value:g}")
    if changed:
        say(f"Since RL starts from a trained policy: {', '.join(changed)}")


def _set_by_presets(launch: Launch) -> set[str]:
    """A preset may repeat the algorithm's default, so it is compared under other defaults."""
    if not (presets := [each for each in launch.overrides if key_of(each) in _PRESETS]):
        return set()

    def written(*options: str) -> dict[str, Any]:
        config: Any = OmegaConf.to_container(compose("config", [*options, *_OTHER_DEFAULTS]))
        return dict(flatten(config))

    bare = written()
    return {key for key, value in written(*presets).items() if value != bare.get(key)}
