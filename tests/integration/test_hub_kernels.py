"""On a GPU, transformers fetches kernels as it loads a model, and fails if the node is offline."""

import pytest
from transformers import LlamaForSequenceClassification

from algos.models.reward_model import RewardModel
from tests.support.checkpoints import save_checkpoint
from tests.support.runs import LEAST


@pytest.fixture
def base(tmp_path, monkeypatch):
    def fetch(*_, **__):
        pytest.fail("A model was loaded with kernels from the Hub.")

    monkeypatch.setattr("transformers.modeling_utils.kernelize", fetch)
    return save_checkpoint(tmp_path / "base")


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", "engine=trl model.full_finetune=true"])
def test_training_and_export_fetch_no_kernels(base, launch, no_report, tmp_path, settings):
    run = (*LEAST, f"model.name={base}", "decoding=free", "max_reply_tokens=4", *settings.split())
    done = launch(*run)
    assert done.code == 0
    assert "model_init_kwargs" not in done.out + done.err
    assert launch("mode=export", f"export.run={tmp_path / 'run'}", folder="export").code == 0


def test_a_reward_model_fetches_no_kernels(base):
    network = LlamaForSequenceClassification.from_pretrained(base, num_labels=1, use_kernels=False)
    network.save_pretrained(base)
    (reward,) = RewardModel(str(base))([[{"role": "user", "content": "Well?"}]])
    assert 0 < reward < 1
