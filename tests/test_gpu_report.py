"""The GPU report goes on after a failure, and never passes what did not run."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
import torch

_spec = spec_from_file_location(
    "gpu_report", Path(__file__).parents[1] / "benchmarks" / "gpu_report.py"
)
gpu_report = sys.modules["gpu_report"] = module_from_spec(_spec)
_spec.loader.exec_module(gpu_report)


def test_later_steps_run_after_a_crash_and_a_hang(tmp_path, monkeypatch):
    scripts = {
        "crash": "print('so far'); import os; os.abort()",
        "hang": "import time; time.sleep(600)",
        "peek": "print(open('report.md').read().count('FAILED'), 'failures were written')",
    }
    for name, script in scripts.items():
        (tmp_path / f"{name}.py").write_text(script)
    steps = {
        name: lambda _, name=name: gpu_report.Step([name], has_deadline=name == "hang")
        for name in scripts
    }
    monkeypatch.setattr(gpu_report, "STEPS", steps)
    assert gpu_report.main(["--folder", str(tmp_path), "--minutes", "0.2"]) == 1
    report = (tmp_path / "report.md").read_text()
    for text in (
        "| crash | **FAILED**: exit status",
        "so far",
        "| hang | **FAILED**: out of time",
        "| peek | passed",
        "2 failures were written",
    ):
        assert text in report
    assert "rehearsal" not in report


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_only_a_rehearsal_passes_with_no_gpu_and_it_says_what_it_is(tmp_path):
    options = ["doctor", "--folder", str(tmp_path)]
    assert gpu_report.main(options) == 1
    assert "No GPU runs" in (tmp_path / "report.md").read_text()
    assert gpu_report.main([*options, "--rehearse"]) == 0
    assert "rehearsal on the CPU" in (tmp_path / "report.md").read_text()
