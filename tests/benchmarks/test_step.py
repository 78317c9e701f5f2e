import json
import subprocess
import sys

import pytest

from algos.models import tiny
from benchmarks.timing import Trial, measure
from tests.support.runs import LAUNCH


@pytest.mark.slow
def test_the_standard_workload_has_its_shape_and_ends_with_a_line_of_json(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    tiny.network(tiny.tokenizer()).save_pretrained(tmp_path)
    command = [sys.executable, LAUNCH.parent / "benchmarks" / "step.py", "--workload", "standard"]
    command += ["--json", "--steps=1", "--trl-steps=1", f"--model={tmp_path}"]
    command += ["--rivals", "trl", "trl_batching"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    figures = json.loads(output.splitlines()[-1])
    assert all(figures[name] > 0 for name in ("native_seconds", "trl_seconds", "native_peak_gb"))
    # A reply may end early, by a chance in 1,400 for each token.
    for engine in ("native", "trl", "trl_batching"):
        assert min(figures[engine][phase] for phase in ("sampling", "reward", "update")) > 0
        assert figures[engine]["tokens"] == pytest.approx(32 * (200 + 100 + 24), abs=48)
        assert figures[engine]["unique_tokens"] == pytest.approx(200 + 400 + 32 * 23, abs=48)


def test_the_sampling_of_branches_is_timed_as_sampling():
    figures = measure(Trial("cricket", tiny.NAME, steps=1, batch=0.125, constrained=True))
    assert min(figures[phase] for phase in ("sampling", "reward", "update")) > 0
