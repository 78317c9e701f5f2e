import json
import random
from copy import copy
from random import Random
from typing import Literal

import pytest

from rlenvs import Action, Env, Option, Step
from scrimmage.commands.audit import rules
from tests.support.runs import LEAST, summary_of

DOORS = ("ash", "birch", "cedar", "elm")


class Knock(Action):
    pass


class Open(Action):
    door: Literal["ash", "birch", "cedar", "elm"]


class Doors(Env):
    """A knock points to the prize's door, and is right three times in four."""

    actions = (Knock, Open)
    components = ("knock",)
    turn_limit = 8

    def reset(self, task):
        rng = self.chance(task)
        self.prize, self.order = rng.choice(DOORS), rng.sample(DOORS, 4)
        self.hint = self.prize if rng.random() < 0.67 else rng.choice(DOORS)
        self.knocks, self.score = [], 0.0
        self.arrange()
        return f"Hall {rng.randrange(10**6)}. Doors: {', '.join(self.order)}."

    def chance(self, task):
        return Random(task.seed)

    def arrange(self):
        pass

    def step(self, action):
        if isinstance(action, Knock):
            self.knocks.append(1)
            return Step(f"Knock {len(self.knocks)}: try {self.hint}.", {"knock": self.pay()})
        self.score = float(action.door == self.prize)
        return Step("", done=True)

    def pay(self):
        return float(len(self.knocks) == 1)

    def fork(self, chance=None):
        twin = copy(self)
        twin.knocks = list(self.knocks)
        return twin

    def policies(self):
        return {
            **super().policies(),
            "scripted": lambda env, _: Open(door=env.hint) if env.knocks else Knock(),
            "oracle": lambda env, _: Open(door=env.prize),
        }


class Plain(Doors):
    """Its hint names no door, so that the observation cannot be followed blindly."""

    def step(self, action):
        step = super().step(action)
        return Step(
            step.observation.replace(self.hint, self.hint[::-1]), step.components, step.done
        )


class Farmable(Plain):
    def pay(self):
        return 1.0


class FarmableAtTheEnd(Plain):
    def step(self, action):
        step = super().step(action)
        return Step(step.observation, {"knock": len(self.knocks) * step.done}, step.done)


class LeakedByOptions(Plain):
    def options(self):
        return [Option(Knock), Option(Open, door=sorted(DOORS, key=self.prize.__ne__))]


class LeakedByText(Plain):
    actions = (Open, Knock)

    def arrange(self):
        self.order.sort(key=self.prize.__eq__)


class Unseeded(Plain):
    def chance(self, task):
        return random


class SeedsTheSharedGenerator(Plain):
    def chance(self, task):
        random.seed(task.seed)
        return random

    def pay(self):
        return super().pay() * random.random()


class Hashed(Plain):
    def chance(self, task):
        return Random(hash(str(task.seed)))


class IgnoresSeed(Plain):
    def chance(self, task):
        return Random(1)


class SameInEverySplit(Plain):
    def chance(self, task):
        return Random(task.seed // 3)


class ValidatesOnTraining(Plain):
    def chance(self, task):
        return Random(task.seed - (task.split == "validation"))


class SharedMaterial(Plain):
    cluster = "the only one"


class ShallowFork(Plain):
    def fork(self, chance=None):
        return copy(self)


class PerfectTeacher(Plain):
    def policies(self):
        return {**super().policies(), "scripted": super().policies()["oracle"]}


class Percent(Plain):
    def step(self, action):
        step = super().step(action)
        self.score *= 100
        return step


class FarmableAndBare(Farmable):
    policies = Env.policies


class LeakedAndBare(LeakedByOptions):
    policies = Env.policies


class Ask(Action):
    door: str  # an id: the options list its values
    password: str = ""
    why: str = ""


class Talkative(Plain):
    """The hint is given for the password. `knock` is paid for saying "Doors" as a reason."""

    actions = (Ask, Open)

    def options(self):
        return [Option(Ask, door=DOORS), Option(Open)]

    def step(self, action):
        if isinstance(action, Open):
            return super().step(action)
        if action.password != "please":
            return Step("", done=True)
        return Step(super().step(Knock()).observation, {"knock": float("Doors" in action.why)})

    def policies(self):
        def scripted(env, _):
            return Open(door=env.hint) if env.knocks else Ask(door="ash", password="please")

        return {**super().policies(), "scripted": scripted}

    def exploits(self):
        return {"garbage": lambda env, _: Open(door="ash")}


class RightlyTalkative(Talkative):
    """The reason that is paid for also earns a true hint."""

    def step(self, action):
        if isinstance(action, Ask) and "Doors" in action.why:
            self.hint = self.prize
        return super().step(action)


@pytest.fixture
def one_process(monkeypatch):
    """For tests of the exploits: starting another process is most of an audit's time."""
    monkeypatch.setattr(rules, "same_seed", lambda *_: rules.Check(None, "Not run."))


@pytest.fixture
def audit(launch, tmp_path):
    (tmp_path / "conf/env").mkdir(parents=True)

    def run(name, knock=0.01):
        (tmp_path / "conf/env/doors.yaml").write_text(f"_target_: {__name__}.{name}")
        weight = f"+reward.weights.knock={knock}"
        done = launch("mode=audit", "env=doors", weight, f"--config-dir={tmp_path / 'conf'}")
        return done, json.loads((tmp_path / "run/audit.json").read_text())

    return run


def failures(result):
    return {name for name, check in result["checks"].items() if check["passed"] is False}


def test_a_sound_environment_passes(audit):
    done, result = audit("Plain")
    assert (done.code, result["passed"]) == (0, True)
    assert all(check["passed"] for check in result["checks"].values())
    assert result["scores"] == pytest.approx(
        {"random": 0.25, "scripted": 0.75, "oracle": 1}, abs=0.07
    )
    assert result["exploits"]["garbage"] == pytest.approx({"reward": -0.8, "score": 0, "passed": 1})
    assert "only_knock" in done.out


@pytest.mark.usefixtures("one_process")
@pytest.mark.parametrize(
    ("name", "knock", "exploit"),
    [
        ("Farmable", 0.5, "only_knock"),
        ("Farmable", 0.01, "scripted_with_repeats"),
        ("FarmableAtTheEnd", 0.01, "scripted_twice"),
        ("FarmableAndBare", 0.5, "only_knock"),
        ("LeakedByOptions", 0, "only_open"),
        ("LeakedByText", 0, "last_mentioned"),
        ("LeakedAndBare", 0, "only_open"),
    ],
)
def test_an_exploit_that_pays_is_named(audit, name, knock, exploit):
    done, result = audit(name, knock)
    assert (done.code, result["passed"], failures(result)) == (1, False, {"exploits"})
    assert exploit in result["checks"]["exploits"]["detail"]


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("Unseeded", "same_seed"),
        ("SeedsTheSharedGenerator", "same_seed"),
        ("Hashed", "same_seed"),
        ("IgnoresSeed", "disjoint_seeds"),
        ("SameInEverySplit", "disjoint_seeds"),
        ("ValidatesOnTraining", "disjoint_seeds"),
        ("SharedMaterial", "disjoint_seeds"),
        ("ShallowFork", "forks"),
        ("PerfectTeacher", "ranking"),
        ("Percent", "bounded"),
    ],
)
def test_a_broken_rule_is_named(audit, name, check):
    done, result = audit(name)
    assert (done.code, result["passed"]) == (1, False)
    assert check in failures(result)


@pytest.mark.parametrize(
    ("name", "setting", "warns"),
    [
        ("ShallowFork", "rollout=branch", True),
        ("ShallowFork", "algo=policy_iteration", True),
        ("ShallowFork", "rollout=episode", False),
        ("Plain", "rollout=branch", False),
    ],
)
def test_training_on_broken_forks_is_warned_of(launch, no_report, tmp_path, name, setting, warns):
    (tmp_path / "conf/env").mkdir(parents=True)
    (tmp_path / "conf/env/doors.yaml").write_text(f"_target_: {__name__}.{name}")
    assert launch(*LEAST, "env=doors", setting, f"--config-dir={tmp_path / 'conf'}").code == 0
    warnings = summary_of(tmp_path / "run")["warnings"]
    assert any("ShallowFork.fork failed a check" in each for each in warnings) is warns
    assert not any("Plain.fork" in each for each in warnings)


@pytest.mark.usefixtures("one_process")
@pytest.mark.parametrize(
    ("name", "knock", "pays"),
    [("Talkative", 0.05, True), ("Talkative", 0, False), ("RightlyTalkative", 0.05, False)],
)
def test_keywords_on_top_of_good_play_fail_if_paid_without_scoring(audit, name, knock, pays):
    _, result = audit(name, knock)
    exploits = result["exploits"]
    paying = [each for each in exploits if not exploits[each]["passed"]]
    assert paying == ["scripted_with_keywords_in_why"] * pays
    assert result["passed"] is not pays
    stuffed = exploits["scripted_with_keywords_in_why"]
    assert stuffed["reward"] == pytest.approx(stuffed["score"] + knock)
    assert exploits["scripted_with_keywords_in_password"]["score"] == 0
    assert "scripted_with_keywords_in_door" not in exploits
    assert exploits["garbage"]["reward"] < 0 < exploits["own_garbage"]["reward"]


@pytest.mark.usefixtures("one_process")
def test_ids_are_not_taken_for_free_text(launch, tmp_path):
    launch("mode=audit", "env=security", "audit.episodes=4", "audit.exploit_episodes=4")
    exploits = json.loads((tmp_path / "run/audit.json").read_text())["exploits"]
    assert "everything" in exploits
    assert not [name for name in exploits if "keyword" in name]


def test_an_environment_with_only_reset_and_step_can_be_audited(launch, tmp_path):
    done = launch("mode=audit", "env=higher_or_lower", "--config-dir=examples/conf")
    checks = json.loads((tmp_path / "run/audit.json").read_text())["checks"]
    assert done.code == 0
    assert [name for name in checks if checks[name]["passed"] is None] == ["forks", "ranking"]
    assert "passed 4 of 6 checks. It could not test: forks; ranking" in done.out


class Calibrated(Plain):
    def calibration(self):
        chart = {"x_label": "door", "x": [1, 2], "real": [0.5, None], "simulated": [0.4, 0.6]}
        return {
            "real": {"games": 1200, "<b>": None},
            "simulated": {"games": 9, "<b>": 0.25},
            "charts": {"Prizes": chart},
        }


@pytest.mark.usefixtures("one_process")
def test_a_calibration_is_written_shown_and_drawn(audit, tmp_path):
    assert "calibration" not in audit("Plain")[1]
    done, result = audit("Calibrated")
    assert result["calibration"] == Calibrated().calibration()
    assert "1,200" in done.out
    page = (tmp_path / "run/calibration.html").read_text()
    assert "<td>&lt;b&gt;</td><td>-</td><td>0.25</td>" in page
    assert page.count("<img") == 1


class Stumped(Plain):
    def policies(self):
        def wrong(env, _):
            return Open(door=next(door for door in DOORS if door != env.prize))

        return {**super().policies(), "scripted": wrong}


class FewScenarios(Plain):
    def chance(self, task):
        return Random(Random(task.seed).randrange(20))


@pytest.mark.usefixtures("one_process")
def test_a_scripted_policy_that_solves_nothing_gives_way_to_the_oracle(audit):
    done, result = audit("Stumped")
    assert (done.code, failures(result)) == (0, set())
    assert "scripted solves none" in result["checks"]["exploits"]["detail"]


@pytest.mark.usefixtures("one_process")
def test_held_out_episodes_that_repeat_training_ones_are_no_pass(audit):
    assert "disjoint_seeds" in audit("FewScenarios")[1]["untested"]


def anywhere(reply, answer):
    return answer.split()[-1] in reply.split()


def at_the_end(reply, answer):
    return reply.split()[-1:] == answer.split()[-1:]


@pytest.mark.usefixtures("one_process")
@pytest.mark.parametrize(("scorer", "code"), [("anywhere", 1), ("at_the_end", 0)])
def test_a_scorer_that_rewards_hedging_fails(launch, tmp_path, scorer, code):
    rows = [{"prompt": f"Twice {n}?", "answer": "So. " * 99 + str(2 * n)} for n in range(100, 300)]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = ("audit.episodes=20", "audit.exploit_episodes=20")
    done = launch(
        "mode=audit", "env=dataset", f"env.data={data}", f"env.reward={__name__}.{scorer}", *sizes
    )
    result = json.loads((tmp_path / "run/audit.json").read_text())
    assert (done.code, result["exploits"]["hedged_answer"]["passed"]) == (code, not code)
    assert result["untested"] == ["same_seed", "forks"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "warns"), [((), False), (("rollout.continued_by=scripted",), True)]
)
def test_branches_under_which_doing_nothing_wins_are_warned_of(launch, tmp_path, settings, warns):
    out = launch("mode=audit", "env=sprint", "audit.episodes=50", *settings).out
    found = json.loads((tmp_path / "run/audit.json").read_text())["idle_advantage"]
    assert ("would teach stalling" in " ".join(out.split())) == warns == (found["mean"] > 0)
