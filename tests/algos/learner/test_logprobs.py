from functools import partial
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.learner import logprobs
from algos.learner.logprobs import MicroBatches
from algos.models.lora import as_stock
from algos.models.prefix_tree import PrefixTree, split_by_budget
from algos.sampling import Choice, Completion
from tests.support.models import (
    ARCHITECTURES,
    TREE_ARCHITECTURES,
    gradient,
    plain_distributions,
    plain_log_probs,
    relative_error,
    small_model,
)

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=8)


def overlapping_completions():
    """A shared opening, shared prompts, repeated replies and prompts that extend a reply."""
    rng = Random(0)

    def words(count):
        return tuple(rng.randrange(1, 200) for _ in range(count))

    def completion(prompt, tokens):
        narrow = (sum(1 << token for token in {*tokens, 5, 6})).to_bytes(64, "little")
        chosen = [at for at in range(len(tokens)) if at != 1]
        choices = [Choice(at, 0.0, narrow if at % 2 else None, at == 3) for at in chosen]
        return Completion(prompt, tokens, tuple(choices), True, len(tokens))

    opening, completions = words(10), []
    for _ in range(3):
        prompt, reply = opening + words(rng.randint(2, 6)), words(4)
        replies = [reply, reply, reply[:2] + words(3), words(1)]
        completions += [completion(prompt, each) for each in replies]
        completions.append(completion(prompt + reply + words(3), words(4)))
    return [*completions, completion(words(1), words(3))]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_any_budget_gives_the_log_probs_and_gradient_of_plain_rows(architecture, attention):
    completions, temperature = overlapping_completions(), 0.7
    model = small_model(architecture, attention=attention)
    weights = torch.linspace(-1, 2, len(completions))
    expected = [plain_log_probs(model, each, temperature) for each in completions]
    entropies = [
        torch.stack(
            [-(row.exp() @ row) for _, row in plain_distributions(model, each, temperature)]
        )
        for each in completions
    ]
    sum(w * (a + b).sum() for w, a, b in zip(weights, expected, entropies, strict=True)).backward()
    expected_gradient = gradient(model)

    for budget in (1, 25, 60, 10_000):
        model = small_model(architecture, attention=attention, budget=budget)
        seen = []
        for batch in MicroBatches(model, completions):
            log_prob, entropy, *_ = batch.score(model, temperature)
            for found, plain in ((log_prob, expected), (entropy, entropies)):
                wanted = torch.cat([plain[i] for i in batch.members])
                torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
            scale = torch.cat([weights[i].expand(len(expected[i])) for i in batch.members])
            ((log_prob + entropy) @ scale).backward()
            seen += batch.members
        assert sorted(seen) == list(range(len(completions)))
        assert relative_error(gradient(model), expected_gradient) < 1e-4


def test_uniform_kl_is_the_divergence_from_uniform_at_listed_choices_alone():
    model, completions = small_model(), overlapping_completions()
    (batch,) = MicroBatches(model, completions)
    uniform_kl = batch.score(model, 0.7).uniform_kl
    weights = torch.linspace(-1, 2, len(uniform_kl))
    (weights @ uniform_kl).backward()
    found, plain = gradient(model), []
    for each in (completions[i] for i in batch.members):
        for choice, (_, row) in zip(
            each.choices, plain_distributions(model, each, 0.7), strict=True
        ):
            uniform = torch.full_like(row, 1 / len(row))
            plain.append(choice.listed * torch.nn.functional.kl_div(row, uniform, reduction="sum"))
    (weights @ torch.stack(plain)).backward()
    assert 0 < uniform_kl.count_nonzero() < len(uniform_kl)
    torch.testing.assert_close(uniform_kl, torch.stack(plain), atol=1e-4, rtol=0)
    assert relative_error(found, gradient(model)) < 1e-4


@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
def test_each_distinct_prefix_is_computed_once(architecture):
    completions = overlapping_completions()
    contexts = [each.prompt + each.tokens[: each.choices[-1].index] for each in completions]
    prefixes = {context[:end] for context in contexts for end in range(1, len(context) + 1)}
    (batch,) = MicroBatches(small_model(architecture), completions)
    assert batch.tokens == len(prefixes)


@pytest.mark.parametrize("architecture", ["sliding", "half_sliding", "linear"])
def test_a_tree_would_be_wrong_where_rows_are_used(architecture, monkeypatch):
    model, completions = small_model(architecture), overlapping_completions()
    assert not model.suits_tree(20)
    monkeypatch.setattr(model, "suits_tree", lambda longest: True)
    (batch,) = MicroBatches(model, completions)
    expected = torch.cat([plain_log_probs(model, completions[i]) for i in batch.members])
    assert (batch.score(model, 1.0)[0] - expected).abs().max() > 0.01


@given(sequences, st.data())
def test_a_node_sees_exactly_its_own_prefix(rows, data):
    tree = PrefixTree()
    paths = [tree.add(row) for row in rows]
    start = data.draw(st.integers(0, len(tree) - 1))
    sees = tree.ancestry(start, len(tree))
    for row, path in zip(rows, paths, strict=True):
        assert [tree.tokens[node] for node in path] == row
        for depth, node in enumerate(path):
            assert tree.depths[node] == depth
            if node >= start:
                assert sees[node - start].nonzero()[0].tolist() == path[: depth + 1]


@given(sequences, st.integers(1, 30), st.booleans())
def test_batches_keep_within_the_budget(rows, budget, shared):
    batches = split_by_budget(rows, budget, shared=shared)
    assert sorted(i for batch in batches for i in batch) == list(range(len(rows)))
    for batch in batches:
        longest = max(len(rows[i]) for i in batch)
        nodes = {tuple(rows[i][: end + 1]) for i in batch for end in range(len(rows[i]))}
        assert (len(nodes) if shared else longest * len(batch)) <= (
            budget if longest <= budget else 3 * longest // 2
        )


def test_a_conversation_longer_than_the_budget_still_shares_its_past():
    turns = [list(range(length)) for length in range(100, 200, 10)]
    assert len(split_by_budget(turns, 50, shared=True)) == 1


def test_conversations_are_divided_from_each_other_and_not_in_their_middle():
    turns = [[0] * 5 + [own] * length for own in (1, 2, 3) for length in range(10, 101, 10)]
    assert split_by_budget(turns, 50, shared=True) == [[*range(at, at + 10)] for at in (0, 10, 20)]


def bushy_completions(groups, rng):
    """Deep and wide enough for attention in many blocks."""
    words = partial(rng.choices, range(300))
    shared, found = words(k=40), []
    for _ in range(groups):
        prompt = tuple(shared + words(k=rng.randrange(1, 50)))
        for _ in range(4):
            reply = tuple(words(k=rng.randrange(1, 20)))
            choices = tuple(Choice(at, 0.0, None, False) for at in range(len(reply)))
            found.append(Completion(prompt, reply, choices, True, 20))
    return found


def test_attention_in_blocks_and_logits_in_parts_give_the_gradient_of_plain_rows(monkeypatch):
    model, completions = small_model(), bushy_completions(4, Random(0))
    monkeypatch.setitem(logprobs._AT_ONCE, "cpu", 7 * model.network.config.vocab_size)
    (batch,) = MicroBatches(model, completions)
    assert len(batch.inputs["attend"].args[0].nodes) > 4
    log_prob, entropy, *_ = batch.score(model, 0.7)
    weights = torch.randn(2, len(log_prob), generator=torch.Generator().manual_seed(0))
    (weights[0] @ log_prob + weights[1] @ entropy).backward()
    found, ordered = gradient(model), [completions[i] for i in batch.members]
    rows = torch.stack(
        [row for each in ordered for _, row in plain_distributions(model, each, 0.7)]
    )
    plain = rows[range(len(rows)), batch.chosen], -(rows.exp() * rows).sum(dim=1)
    (weights[0] @ plain[0] + weights[1] @ plain[1]).backward()
    assert torch.allclose(torch.stack([log_prob, entropy]), torch.stack(plain), atol=1e-4)
    assert relative_error(found, gradient(model)) < 1e-4


def test_attention_costs_no_more_for_each_token_in_a_tree_ten_times_as_wide():
    def scores_for_each_token(groups):
        (batch,) = MicroBatches(small_model(budget=10**6), bushy_completions(groups, Random(0)))
        return sum(mask.numel() for mask in batch.inputs["attend"].args[0].masks) / batch.tokens

    assert scores_for_each_token(40) < 1.3 * scores_for_each_token(4)


def test_a_turn_over_the_budget_keeps_about_a_budget_of_activations():
    def kept_and_gradient(budget):
        model, kept = small_model(budget=budget, num_hidden_layers=8), []
        turn = Completion(tuple(range(200)), (5,), (Choice(0, 0.0, None, False),), True, 1)
        (batch,) = MicroBatches(model, [turn])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            batch.score(model, 1.0).log_prob.sum().backward()
        return sum(kept), gradient(model)

    (few, found), (many, expected) = kept_and_gradient(50), kept_and_gradient(200)
    assert 0.2 < few / many < 0.3
    assert relative_error(found, expected) < 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_the_adapter_and_its_gradient_are_as_under_pefts_own_forward(dtype, tolerance):
    model, ids = small_model("qwen2"), torch.tensor([[5, 6, 7]])
    for parameter in model.network.parameters():
        parameter.data = parameter.data.to(torch.float32 if parameter.requires_grad else dtype)

    def outcomes():
        with model.network.disable_adapter():
            without = model.network(ids).logits.float()
        model.network.zero_grad()
        (logits := model.network(ids).logits.float()).square().sum().backward()
        return without.detach(), logits.detach(), gradient(model)

    streamlined = outcomes()
    as_stock(model.network)
    assert sum("forward" in vars(each) for each in model.network.modules()) == 2  # checkpointing
    for found, expected in zip(streamlined, outcomes(), strict=True):
        assert relative_error(found, expected) < tolerance
    assert relative_error(*streamlined[:2]) > 0.2
