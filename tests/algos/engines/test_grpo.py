"""The second engine, against the native learner on the very episodes that it played."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from algos.advantages import GroupRelative
from algos.engines import Trl
from algos.engines.generation import TrlSampler
from algos.engines.rows import AppendingAgent, rows_of
from algos.filters import DropUniformGroups
from algos.learner.update import Learner
from algos.losses import ClippedSurrogate
from algos.rollouts import Episodes
from algos.rollouts.model_agent import Decoding
from algos.sampling import Request
from algos.sampling.batched import BatchedSampler
from algos.trainers import PolicyGradient
from rlenvs import Env, Step, Task, UsageError
from tests.support.envs import collect_groups, env_factory_of
from tests.support.models import TINY, favour, relative_error, small_model
from tests.support.training import setup_for, started, update

DECODING, RATE = Decoding(False, 0.8, max_tokens=5), 1e-3


class Lengths(Env):
    """Pays for long replies, but only on odd seeds. A short one ends the episode early."""

    turn_limit = 3

    def reset(self, task):
        self.pays = task.seed % 2
        return f"Seed {task.seed % 10}."

    def step(self, reply):
        return Step(f"{len(reply)} letters.", reward=self.pays * len(reply) / 99, done=not reply)


def algorithm_with(group_filter=None, divide_by_std=True, **changes):
    loss = {"clip_low": 0.2, "clip_high": 0.2, "average_over": "sequences", "kl_weight": 0.1}
    return PolicyGradient(
        advantage=GroupRelative(divide_by_std),
        loss=ClippedSurrogate(entropy_weight=0.5, entropy_over="listed", **loss | changes),
        group_filter=group_filter,
        learning_rate=RATE,
        schedule="constant",
        warmup_share=0,
    )


def trainer_for(model, algorithm, folder, steps=1):
    setup = setup_for(env_factory_of(Lengths, history=None), Episodes(4, 3), DECODING, steps=steps)
    where = {"source": TINY, "folder": folder, "saves_at": lambda _: False}
    return started(Trl().trainer(algorithm, setup, model, **where))


def test_equal_rewards_move_no_weight(tmp_path):
    class Flat(Lengths):
        def step(self, reply):
            return Step("", reward=0.2, done=True)  # in float32, not the mean of eight of them

    model, algorithm = small_model(), algorithm_with(kl_weight=0.0)
    setup, before = setup_for(env_factory_of(Flat), Episodes(2, 8), DECODING), model.snapshot()
    where = {"source": TINY, "folder": tmp_path, "saves_at": lambda _: False}
    assert len([*started(Trl().trainer(algorithm, setup, model, **where)).train(0)]) == 1
    assert all(torch.equal(each, before[name]) for name, each in model.trainable().items())


@pytest.mark.parametrize(
    "algorithm",
    [
        algorithm_with(),
        algorithm_with(divide_by_std=False, average_over=32, kl_weight=0),
        algorithm_with(DropUniformGroups(0), average_over="tokens", kl_weight=0),
    ],
    ids=["grpo", "dr_grpo", "dapo"],
)
def test_a_multi_turn_step_has_the_native_learners_gradient(algorithm, tmp_path):
    model, played, metrics = small_model(dropout=0.3, budget=200), [], []
    trainer, before = trainer_for(model, algorithm, tmp_path), list(model.trainable())
    collect = trainer._collector.collect
    trainer._collector.collect = lambda *given: played.append(collect(*given)) or played[0]
    metrics += trainer.train(0)
    groups = played[0][0]
    assert len(groups) < 4 if algorithm.group_filter else len(groups) == 4
    assert list(model.trainable()) == before
    assert {each.p for each in model.network.modules() if hasattr(each, "p")} == {0.3}

    learner = Learner(small_model(dropout=0.3), algorithm.loss, DECODING.temperature)
    episodes = [each for group in groups for each in group.episodes]
    advantages = [each for group in groups for each in algorithm.advantage(group)]
    by_turn = [[each] * len(e.turns) for e, each in zip(episodes, advantages, strict=True)]
    ours = update(learner, episodes, by_turn, RATE)
    assert max(len(each.turns) for each in episodes) == 3
    assert metrics[0]["grad_norm"] == pytest.approx(ours["grad_norm"], rel=1e-4)
    stored = torch.load(tmp_path / "checkpoint-1" / "optimizer.pt")["state"]
    moments = [
        torch.cat([each["exp_avg"].flatten() for each in states.values()])
        for states in (stored, learner.optimiser.adam.state)
    ]
    assert relative_error(*moments) < 1e-4


def test_the_weights_follow_the_schedule_and_stand_still_in_a_step_with_no_groups(tmp_path):
    algorithm = replace(algorithm_with(), schedule="linear")
    model, native, rows = small_model(), small_model(), []
    trainer, learner = (
        trainer_for(model, algorithm, tmp_path, 3),
        Learner(native, algorithm.loss, 0.8),
    )
    collect, start = trainer._collector.collect, flat(model)

    def collect_for_both(agent, step):
        groups, metrics = collect(agent, step)
        groups = groups * (step != 2)
        episodes = [each for group in groups for each in group.episodes]
        advantages = [each for group in groups for each in algorithm.advantage(group)]
        by_turn = [[each] * len(e.turns) for e, each in zip(episodes, advantages, strict=True)]
        update(learner, episodes, by_turn, RATE * (4 - step) / 3)
        return groups, metrics

    trainer._collector.collect = collect_for_both
    rows += trainer.train(0)
    assert relative_error(flat(model) - start, flat(native) - start) < 1e-2
    assert ["entropy" in row for row in rows] == [True, False, True]


def test_trls_cispo_does_not_cap_a_weight_of_one(tmp_path):
    algorithm = algorithm_with(average_over="tokens", kl_weight=0)
    setup = setup_for(env_factory_of(Lengths, history=None), Episodes(4, 3), DECODING)
    where = {"source": TINY, "folder": tmp_path, "saves_at": lambda _: False}
    engines = (Trl(), Trl(loss_type="cispo"))  # in one update a batch, every weight is 1
    steps = [
        [*started(each.trainer(algorithm, setup, small_model(), **where)).train(0)]
        for each in engines
    ]
    assert steps[1][0]["grad_norm"] == pytest.approx(steps[0][0]["grad_norm"], rel=1e-4)


def test_while_a_copy_is_sharded_the_whole_model_waits_on_the_host(tmp_path, monkeypatch):
    """Accelerate shards on no CPU, so the copy here is whole, and only the moves are seen."""
    monkeypatch.setattr("algos.engines.grpo._TrlRun._is_sharded", lambda _: True)
    monkeypatch.setattr("algos.engines.grpo.load_model", lambda *_: small_model())
    model, plain = small_model(), small_model()
    model.network.device, model.network.to = "card", partial(setattr, model.network, "device")
    steps = trainer_for(model, algorithm_with(), tmp_path / "sharded", 2).train(0)
    assert [model.network.device for _ in steps] == ["cpu", "card"]  # the second is saved
    assert model.network.device == "card"
    [*trainer_for(plain, algorithm_with(), tmp_path / "plain", 2).train(0)]
    assert torch.equal(flat(model), flat(plain))


def flat(model):
    return torch.cat([each.detach().flatten() for each in model.trainable().values()])


def play(model, history):
    env_factory, agent = env_factory_of(Lengths, history=history), BatchedSampler(model)
    agent, tasks = AppendingAgent(model, agent, DECODING), iter([Task("default", 3)])
    return collect_groups(Episodes(1, 6), env_factory, agent, tasks, 0, [])


@pytest.mark.parametrize("template", ["smollm2", "qwen2_5", "phi3", "llama3"])
def test_a_row_is_the_conversation_with_only_the_sampled_tokens_marked(template):
    model = small_model(template=template)
    tokenizer = model.chat.tokenizer
    favour(model, tokenizer.convert_tokens_to_ids(list("abc")), 30)
    favour(model, [model.chat.end_of_turn], 29)
    (group,) = play(model, history=None)
    turns = [turn for episode in group.episodes for turn in episode.turns]
    assert {turn.completion.finished for turn in turns} == {True, False}
    for episode, row in zip(group.episodes, rows_of([group], Episodes(1, 6), 0), strict=True):
        marked = [each for each, own in zip(row.completion_ids, row.env_mask, strict=True) if own]
        assert marked == [each for turn in episode.turns for each in turn.completion.tokens]
        runner = env_factory_of(Lengths, history=None).start(episode.task)
        for turn in episode.turns[:-1]:
            runner.dialogue.step(turn.reply)
        shown = (row.prompt_ids + row.completion_ids)[: -len(episode.turns[-1].completion.tokens)]
        expected = model.chat.encode(runner.dialogue.messages())
        assert tokenizer.decode(shown) == tokenizer.decode(expected)


def test_history_that_is_not_appended_to_is_refused(tmp_path):
    with pytest.raises(UsageError, match="append-only"):
        rows_of(play(small_model(), history=1), Episodes(1, 6), 0)
    with pytest.raises(UsageError, match="template rewrites earlier turns"):
        trainer_for(small_model(template="qwen3"), algorithm_with(), tmp_path)


def test_a_lost_episode_leaves_its_group_a_row_without_weight():
    (group,) = play(small_model(), history=None)
    rows = rows_of([replace(group, episodes=group.episodes[:2]), group], Episodes(3, 6), 0)
    real = [True] * 2 + [False] * 4 + [True] * 6 + [False] * 6
    assert [row.reward is not None for row in rows] == [any(r.env_mask) for r in rows] == real


def test_what_vllm_returns_is_cut_at_the_end_of_the_turn():
    answer = (None, [[7, 2, 9], [7, 8, 9]], [[[-1.0], [-2.0], [-3.0]]] * 2, None, None)
    vllm = SimpleNamespace(generate=lambda prompts, images, num_generations: answer)
    sampler = TrlSampler(SimpleNamespace(use_vllm=True, vllm_generation=vllm), frozenset([2]))
    ended, cut = sampler.sample([Request((1,), 0, 3), Request((1,), 0, 2)])
    assert (ended.tokens, ended.finished, cut.tokens, cut.finished) == ((7, 2), True, (7, 8), False)
    assert [choice.log_prob for choice in ended.choices] == [-1.0, -2.0]
