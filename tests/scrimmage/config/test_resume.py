"""What may differ between a run's first command and a later one in the same folder."""

import shutil

import pytest
import yaml

from scrimmage.store.run_folder import RunFolder
from tests.support.runs import LAUNCH, LEAST, read_lines, summary_of

pytestmark = pytest.mark.usefixtures("no_report")

EVAL = ("mode=eval", "policy=random", "eval.episodes=2", "logger=none")
STAGED = (*LEAST, "curriculum=staged", "curriculum.stages=[{algo:grpo},{algo:rloo}]")


@pytest.fixture
def edit_stored(tmp_path):
    """Make the folder look as if a release with other defaults had begun it, and been stopped."""

    def edit(change):
        file = tmp_path / "run/config.yaml"
        change(config := yaml.safe_load(file.read_text()))
        file.write_text(yaml.safe_dump(config, sort_keys=False))
        (tmp_path / "run/summary.json").unlink()
        shutil.rmtree(tmp_path / "run/checkpoints", ignore_errors=True)

    return edit


def test_changed_defaults_and_new_keys_do_not_reach_a_run_that_has_begun(
    launch, edit_stored, tmp_path
):
    def as_of_an_earlier_release(config):
        del config["sampler"], config["train"]["top_p"], config["rollout"]["max_turns"]
        for algo in (config["algo"], *(stage["algo"] for stage in config["stages"])):
            algo["learning_rate"] = 0.004 if "group_filter" in algo else 0.002
            for name in ("entropy_over", "neglect_weight", "uniform_kl_weight"):
                del algo["loss"][name]

    launch(*STAGED)
    edit_stored(as_of_an_earlier_release)
    again = launch(*STAGED)
    assert "algo.learning_rate=0.004, not 0.0003" in " ".join(again.out.split())
    rows = read_lines(tmp_path / "run/metrics.jsonl")
    assert [row["learning_rate"] for row in rows] == [0.004, 0.002]
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert stored["stages"][0]["algo"]["loss"]["uniform_kl_weight"] == 0  # the class's default
    assert "learning_rate was 0.004, is 0.0003" in launch(*STAGED, "algo.learning_rate=3e-4").err


@pytest.mark.parametrize(
    ("later", "conflict"),
    [
        ("", None),
        ("seed=3 env=cricket algo=grpo train.save_every=7", None),
        ("algo.warmup_share=0.5", None),
        ("seed=0", "seed was 3, is 0"),
        ("algo.warmup_share=0.1", "algo.lr_warmup_ratio was 0.5, is 0.1"),
        ("+reward.weights.runs=1", "reward.weights.runs was unset, is 1"),
        ("~reward.weights.delay", "reward.weights.delay was"),
        ("seed=3 algo.lr_warmup_ratio=0.5 algo=dapo", "algo.loss.clip_high was 0.2, is 0.28"),
        ("level=defend", "level was chase, is defend"),
    ],
)
def test_only_what_is_typed_can_conflict(launch, later, conflict):
    launch(*EVAL, "seed=3", "algo.lr_warmup_ratio=0.5")
    again = launch(*EVAL, *later.split())
    assert conflict in again.err if conflict else "already finished" in again.out


def test_a_resumed_run_is_not_compared_with_the_default_environment(launch):
    launch(*EVAL, "env=sprint")
    assert "keeps the settings that it stored.\n" in launch("mode=eval").out


def test_a_mode_is_always_asked_for(launch):
    launch(*EVAL)
    assert launch("policy=random", "mode=eval").code == 0
    assert launch().code == 2


def test_a_users_own_file_conflicts_but_a_default_that_it_inherits_does_not(
    launch, mine, edit_stored
):
    command = (*EVAL, "env=guess_number", "algo=ranked")
    launch(*command)
    edit_stored(lambda config: config["algo"].update(schedule="cosine"))
    assert launch(*command).code == 0
    for name, old, new, conflict in (
        ("env/guess_number", "9", "12", "env.highest was 9, is 12"),
        ("algo/ranked", "advantage", "warmup_share: 1\nadvantage", "lr_warmup_ratio was 0.03"),
        ("algo/ranked", "rloo", "reinforce", "algo.loss.average_over was 32"),
    ):
        text = (file := mine / f"conf/{name}.yaml").read_text()
        file.write_text(text.replace(old, new))
        assert conflict in launch(*command).err
        file.write_text(text)


def test_a_secret_has_to_be_given_again(launch, mine, edit_stored, tmp_path):
    (mine / "keyed.py").write_text(
        "from guess_number import GuessNumber\n"
        "def make(highest, api_key):\n"
        "    assert api_key == 'sesame'\n"
        "    return GuessNumber(highest)"
    )
    command = (*EVAL, "env=guess_number", "env._target_=keyed.make")
    launch(*command, "+env.api_key=sesame")
    edit_stored(lambda _: None)
    assert "env.api_key holds a secret" in launch(*command).err
    assert launch(*command, "+env.api_key=sesame").code == 0
    assert summary_of(tmp_path / "run")["status"] == "finished"


def test_a_new_run_with_a_model_file_of_ones_own_is_not_taken_for_an_old_one(
    launch, mine, tmp_path
):
    model = yaml.safe_load((LAUNCH.parent / "conf/model/smollm2_135m.yaml").read_text())
    del model["chat_template"], model["empty_system_turn"]
    (mine / "conf/model").mkdir()
    (mine / "conf/model/own.yaml").write_text(yaml.safe_dump(model))
    launch(*EVAL, "env=sums", "env.instructions=''", "model=own")
    assert RunFolder(tmp_path / "run").config()["model"]["empty_system_turn"] is False


def test_a_secret_of_digits_is_masked_and_still_tells_runs_apart(launch, mine, tmp_path):
    (mine / "pin.py").write_text(
        "import guess_number as g\nmake = lambda highest, secret: g.GuessNumber(9)"
    )
    command = (*EVAL, "env=guess_number", "env._target_=pin.make")
    launch(*command, "+env.secret=83920174")
    assert "83920174" not in (tmp_path / "run/config.yaml").read_text()
    assert "already finished" in launch(*command, "+env.secret=83920174").out
    assert "other contents of env.secret" in launch(*command, "+env.secret=83920175").err


def test_a_changed_chat_template_is_refused_and_a_torn_log_line_is_passed_over(launch, tmp_path):
    (template := tmp_path / "chat.jinja").write_text("{{ messages }}")
    launch(*EVAL, f"model.chat_template={template}")
    with (tmp_path / "run/episodes.jsonl").open("a") as log:
        log.write('{"policy": "ran')
    assert len(RunFolder(tmp_path / "run").episodes()) == 2
    template.write_text("{{ messages[0] }}")
    assert "other contents of model.chat_template" in launch(*EVAL).err
