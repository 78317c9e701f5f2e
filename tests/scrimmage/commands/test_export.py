"""mode=export. Every test here has the Hub's address pointed at a stub."""

import json
import re
import shutil
from html.parser import HTMLParser

import pytest
import torch
import yaml
from markdown_it import MarkdownIt
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from algos.models import tiny
from scrimmage.report.ablation.runs import read_runs
from tests.support.hubs import stub_hub
from tests.support.runs import LEAST, WEIGHTS, read_lines, run_main, summary_of

TOKEN = "hf_made_up_for_this_test"
TOKENS = torch.arange(100, 164)[None]


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with stub_hub() as stub:
        monkeypatch.setenv("HF_ENDPOINT", stub.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", stub.url)  # read on import
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        yield stub


@pytest.fixture(autouse=True)
def one_plot(request, monkeypatch):
    """Drawing takes longer than the rest."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(
            "scrimmage.commands.export.command.run_plots", lambda *_: [("Score", "<svg/>")]
        )


def train(folder, *settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("scrimmage.training.run.render_report", lambda *_: "")
        patch.setattr("sys.argv", [])
        patch.setenv("HYDRA_FULL_ERROR", "0")
        run_main(*LEAST, *settings, f"hydra.run.dir={folder}")
    if (folder / WEIGHTS).exists():  # two steps move it too little to tell it from its base
        chance = torch.Generator().manual_seed(0)
        weights = load_file(folder / WEIGHTS)
        moved = {k: v + 0.01 * torch.randn(v.shape, generator=chance) for k, v in weights.items()}
        save_file(moved, folder / WEIGHTS)
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"))


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "trained")


@pytest.fixture
def export(launch):
    return lambda run, *settings: launch("mode=export", f"export.run={run}", *settings)


@torch.no_grad()
def logits(network):
    for module in network.modules():
        module.support_avx512bf16_for_cpu = False
    return network.eval()(TOKENS).logits.float()


def base(**options):
    with tiny.resolved(tiny.NAME) as folder:
        return AutoModelForCausalLM.from_pretrained(folder, **options)


def as_the_card_says(folder, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(folder)
    exec(code, scope := {})
    return scope["model"]


def files_in(folder):
    paths = [each for each in folder.rglob("*") if each.is_file()]
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in paths}


def test_the_adapter_gives_the_policys_logits_and_nothing_is_pushed(export, run, hub, monkeypatch):
    before = files_in(run)
    assert export(run).code == 0
    folder, policy = (
        run / "export/adapter",
        logits(PeftModel.from_pretrained(base(), run / "adapter")),
    )
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(folder)), policy)
    assert torch.equal(logits(as_the_card_says(folder, monkeypatch)), policy)
    assert (logits(base()) - policy).abs().mean() > 0.05
    chat = [{"role": "user", "content": "Howzat"}]
    ours, theirs = AutoTokenizer.from_pretrained(folder), tiny.tokenizer()
    assert ours.apply_chat_template(chat) == theirs.apply_chat_template(chat)
    assert before.items() <= files_in(run).items()
    assert hub.requests == []


def test_a_merged_model_has_16_bits_and_the_policys_logits(export, run, tmp_path):
    export(run, "export.merge=true", f"export.to={tmp_path / 'out'}")
    weights = load_file(tmp_path / "out/model.safetensors")
    assert {each.dtype for each in weights.values()} == {torch.float16}
    assert not list(tmp_path.glob("out/adapter*"))
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    policy = logits(PeftModel.from_pretrained(base(), run / "adapter"))
    assert merged.dtype == torch.float16
    torch.testing.assert_close(logits(merged), policy, atol=0.01, rtol=0)
    check = json.loads((tmp_path / "out/export.json").read_text())["check"]
    assert 0 < check["export_gap"] < 0.002 < 0.05 < check["untrained_gap"]


@pytest.mark.slow
def test_rounding_that_swamps_the_training_is_pointed_out(export, run):
    weights = load_file(run / WEIGHTS)
    save_file({name: each / 20 for name, each in weights.items()}, run / WEIGHTS)
    assert "Rounding to bfloat16" in export(run, "export.merge=true", "export.dtype=bfloat16").out


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_run_on_four_bits(export, tmp_path, monkeypatch, dtype):
    run = train(tmp_path / "nf4", "gpu_tier.quantisation=nf4", f"gpu_tier.dtype={dtype}")
    four_bits = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    quantised = base(quantization_config=four_bits, dtype=dtype)
    policy = logits(PeftModel.from_pretrained(quantised, run / "adapter"))
    on_the_original = logits(PeftModel.from_pretrained(base(), run / "adapter"))
    for merge in ("false", "true"):
        assert export(run, f"export.merge={merge}", f"export.to={tmp_path / merge}").code == 0
        gap = (logits(as_the_card_says(tmp_path / merge, monkeypatch)) - policy).abs().mean()
        assert gap < (on_the_original - policy).abs().mean() / 10
    assert "quantization_config" not in (tmp_path / "true/config.json").read_text()


@pytest.mark.slow
def test_a_full_fine_tune_with_its_plots(export, launch, tmp_path):
    settings = ("model.full_finetune=true", "algo=sft", "algo.learning_rate=0.01")
    run = train(tmp_path / "full", *settings)
    assert export(run).code == 0
    folder, policy = (
        run / "export/model_float16",
        AutoModelForCausalLM.from_pretrained(run / "model"),
    )
    exported = logits(AutoModelForCausalLM.from_pretrained(folder))
    torch.testing.assert_close(exported, logits(policy), atol=0.01, rtol=0)
    assert (logits(base()) - exported).abs().mean() > 0.05
    plots = re.findall(r"!\[\]\((.*)\)", (folder / "README.md").read_text())
    assert len(plots) > 1
    assert all("<svg" in (folder / each).read_text() for each in plots)
    again = ("mode=eval", *LEAST, f"model.name={folder}")
    assert launch(*again, folder="again").code == 0


@pytest.mark.slow
def test_an_adapter_of_a_local_model_loads_from_any_folder(export, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in (base(), tiny.tokenizer()):
        part.save_pretrained("mine")
    run = train(tmp_path / "local", "model.name=mine")
    export(run)
    policy = logits(PeftModel.from_pretrained(base(), run / "adapter"))
    assert torch.equal(logits(as_the_card_says(run / "export/adapter", monkeypatch)), policy)


def test_the_card_holds_the_results_and_keeps_text_as_text(export, run):
    odd = "<script>x</script> | [a](b) ![c](d) **e**\n```\n# f\n---\n<img src=x>"
    summary, launch = summary_of(run), json.loads((run / "launch.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"env": odd, "warnings": [odd]}))
    (run / "launch.json").write_text(json.dumps(launch | {"overrides": [f"env.team={odd}"]}))
    episodes = [each | {"system_prompt": odd} for each in read_lines(run / "episodes.jsonl")]
    (run / "episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    export(run)
    _, front, body = (run / "export/adapter/README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(front)["library_name"] == "peft"
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(MarkdownIt().enable("table").render(body))
    assert [tags.count(each) for each in ("script", "a", "hr", "h1", "img")] == [0, 0, 0, 1, 1]
    assert f"{odd}\n" in texts
    for name, score in summary["scores"].items():
        low, high = score["ci95"]
        assert f"| {name} | 2 | {score['mean']:.3f} [{low:.3f}, {high:.3f}] |" in body
    assert "Decoding was constrained" in body


def test_an_export_is_not_taken_for_a_run(export, run):
    export(run)
    found = read_runs([run.parent])
    assert ([each.name for each in found.runs], found.left_out) == (["trained"], [])


def test_a_failed_push_loses_nothing_and_the_next_is_private(export, run, hub):
    folder, hub.refused = run / "export/adapter", "/commit/"
    failed = export(run, "export.push=me/agent")
    assert (failed.code, hub.files) == (2, {"me/agent": {}})
    assert "Over quota" in failed.err
    assert f"complete in {folder}" in failed.err
    (folder / "README.md").write_text("My own words.")
    before, hub.refused = files_in(folder), None
    done = export(run, "export.push=me/agent")
    assert hub.files["me/agent"] == before == files_in(folder)
    assert {"metrics.jsonl", "summary.json", "plots/1.svg", "tokenizer.json"} <= set(before)
    assert hub.private == {"me/agent": True}
    assert TOKEN not in done.out + failed.err + str(before)


@pytest.mark.slow
def test_a_public_repository_must_be_asked_for(export, run, hub):
    export(run, "export.push=me/open", "export.private=false")
    assert hub.private == {"me/open": False}
    adapter = dict(hub.files["me/open"])
    refused = export(run, "export.push=me/open", "export.merge=true")
    assert "it is public" in refused.err
    assert hub.files["me/open"] == adapter
    export(run, "export.push=me/open", "export.merge=true", "export.private=false")
    assert hub.files["me/open"] == files_in(run / "export/model_float16")  # and no adapter


@pytest.mark.slow
def test_an_export_that_has_lost_its_weights_is_not_pushed(export, run, hub):
    export(run, "export.push=me/agent")
    weights, pushed = run / "export" / WEIGHTS, dict(hub.files["me/agent"])
    for spoil in (lambda: weights.write_bytes(weights.read_bytes()[:100]), weights.unlink):
        spoil()
        assert f"{weights} is missing or damaged" in export(run, "export.push=me/agent").err
        assert hub.files["me/agent"] == pushed


@pytest.mark.slow
def test_nothing_is_overwritten_or_left_half_written(export, run, tmp_path):
    before = files_in(run)
    assert "holds something else" in export(run, f"export.to={run / 'adapter'}").err
    assert files_in(run) == before
    earlier = f"export.to={tmp_path / 'earlier'}"
    export(run, earlier)
    (run / WEIGHTS).write_bytes(before[WEIGHTS][:100])
    assert "holds an export of another run, an earlier step" in export(run, earlier).err
    assert "does not load" in export(run, f"export.to={tmp_path / 'out/here'}").err
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({}, ["export.run=null"], "needs a run"),
        ({}, ["export.run=nowhere"], "no summary.json"),
        ({}, [f"export.to={__file__}/here"], "Choose another export.to"),
        ({}, ["export.push=a/b/c"], "takes a repository"),
        ({}, ["export.dtype=float16"], "export.merge=true"),
        ({}, ["mode=train"], "read only by mode=export"),
        ({"status": "interrupted", "steps": 0}, [], "has not finished"),
        ({"mode": "eval"}, [], "trained nothing"),
        ({"scores": 3}, [], "is damaged"),
        ({"format": 99}, [], "later release"),
    ],
)
def test_mistakes(export, run, hub, change, settings, words):
    (run / "summary.json").write_text(json.dumps(summary_of(run) | change))
    done = export(run, *settings)
    assert (done.code, hub.requests, (run / "export").exists()) == (2, [], False)
    assert words in done.err
