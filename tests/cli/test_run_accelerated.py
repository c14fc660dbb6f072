"""`gnnreduce run --accelerate`, against the same script under plain Python."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gnnreduce.cli import main

SCRIPT = Path(__file__).with_name("accelerated_script.py")
OPEN_SAVED = """
import sys, torch
sys.modules["gnnreduce"] = None
model, x, edges, expected = torch.load(sys.argv[1], weights_only=False)
torch.testing.assert_close(model.decode(model.encode(x, edges), edges), expected)
"""


def python(*arguments, status):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def accelerated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerated")
    flags = "--accelerate", "--report"
    return folder, python("-m", "gnnreduce", "run", *flags, SCRIPT, folder, status=3)


def test_the_script_computes_the_same(accelerated, tmp_path):
    folder, done = accelerated
    assert python(SCRIPT, tmp_path, status=3).stdout == "[True, True, True]\n"
    assert done.stdout == "[False, False, False]\n"
    assert "could not accelerate" not in done.stderr
    ours, theirs = (torch.load(each / "results.pt") for each in (folder, tmp_path))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_the_report_lists_each_line_once(accelerated):
    report = accelerated[1].stderr.partition("gnnreduce report\n")[2]
    lines = [line.strip() for line in report.splitlines()]
    assert len(set(lines)) == len(lines)
    assert {"Block: accelerated", "Graphs: collated by slicing"} <= set(lines)
    for number, text in enumerate(SCRIPT.read_text().splitlines(), 1):
        if "index_add_" in text or ".sum(1)" in text:
            assert any(line.startswith(f"{SCRIPT}:{number}: fused") for line in lines), report


def test_a_saved_model_opens_without_gnnreduce(accelerated):
    python("-c", OPEN_SAVED, accelerated[0] / "model.pt", status=0)


def test_report_needs_accelerate(capsys):
    assert main(["run", "--report", str(SCRIPT)]) == 1
    assert "--report says what --accelerate did" in capsys.readouterr().err
