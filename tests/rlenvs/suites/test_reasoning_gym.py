import pytest

from rlenvs import UsageError
from rlenvs.suites import ReasoningGym
from tests.rlenvs.suites.playing import finish, say, shown, start

SUMS = {"min_terms": 2, "max_terms": 2, "min_digits": 1, "max_digits": 1}


def sums(number, **settings):
    return start(ReasoningGym, number, task="chain_sum", kwargs=SUMS, **settings)


def test_only_the_right_answer_scores():
    for number in range(5):
        a, sign, b = shown(sums(number)).split(": ")[-1].split()[:3]
        answer = int(a) + int(sign + b)
        replies = [str(answer), f"So <answer>{answer}</answer>", str(answer + 1), f"{answer} or 99"]
        assert [say(sums(number), each).episode().score for each in replies] == [1, 1, 0, 0]


def test_hedging_earns_nothing_unless_partial_credit_is_asked_for():
    strict, lenient = (
        say(start(ReasoningGym, task="syllogism", partial_credit=each), "Yes No").episode().score
        for each in (False, True)
    )
    assert strict == 0 < lenient < 1


def test_a_reply_that_the_scorer_cannot_parse_is_wrong_and_is_counted():
    lost = say(start(ReasoningGym, task="prime_factorization"), "I give up").episode()
    won = finish(start(ReasoningGym, task="prime_factorization"), "oracle")
    assert [(each.score, each.metrics["unparseable"]) for each in (lost, won)] == [(0, 1), (1, 0)]


def test_a_scorer_that_fails_on_the_right_answer_too_stops_the_run(monkeypatch):
    runner = sums(0)
    monkeypatch.setattr(type(runner.env._dataset), "score_answer", lambda *_: int("broken"))
    with pytest.raises(UsageError, match="the scorer of chain_sum raised ValueError"):
        say(runner, "1")


def test_a_small_task_repeats_questions_but_never_across_splits():
    trained, tested = (
        [sums(number, split=split) for number in range(60)] for split in ("train", "test")
    )
    assert not set(map(shown, trained)) & set(map(shown, tested))
    assert 5 < len({each.env.cluster for each in tested}) == len(set(map(shown, tested))) < 60


def test_listed_answers_are_the_grammar_and_the_constant_policy_shows_their_bias():
    def asked(number):
        return start(ReasoningGym, number, task="syllogism", answers=["Yes", "No"])

    assert asked(0).dialogue.grammar() == 'start: "Yes" | "No"'
    assert {finish(asked(number), "oracle").score for number in range(10)} == {1}
    assert finish(asked(0), "constant").turns[0].reply == "Yes"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "chain_sun"}, "Did you mean 'chain_sum'"),
        ({"task": "chain_sum", "kwargs": {"seed": 1}}, "its own seed"),
        ({"task": "syllogism", "answers": ["yes", "no"]}, "env.answers lacks"),
        ({"task": "coin_flip"}, "full marks to the reply '0'"),
        ({"task": "game_of_life_halting", "kwargs": {"max_simulation_steps": 2}}, "reply '\\?'"),
    ],
)
def test_a_bad_setting_says_why(settings, message):
    with pytest.raises(UsageError, match=message):
        start(ReasoningGym, **settings)
