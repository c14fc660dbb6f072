"""The command under the real torchrun, on loopback."""

import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from gnnreduce import cli
from gnnreduce.datasets import store

TRAIN = ["train", "graph", "--model", "gcn", "--epochs", "8", "--hidden", "8", "--json"]
# The command, except that the second worker of the first attempt is killed in its fifth step.
DYING = """
import os, sys
from gnnreduce.cli import main
from training.scaling.jobs import die_in_step

if (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == ("1", "0"):
    die_in_step(5)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def folder(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store(blocks, "graph", parts=2)


def torchrun(*arguments):
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    tests = os.path.dirname(os.path.dirname(__file__))
    process = subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *local, "--nproc-per-node=2", *arguments],
        env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": tests},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.send_signal(signal.SIGTERM)  # torchrun then ends its workers.
        process.wait()
    assert process.returncode == 0, err
    return json.loads(out)


@pytest.mark.parametrize(
    "mode", [[], pytest.param(["--batch-size", "50", "--fanout=-1,-1"], marks=pytest.mark.slow)]
)
def test_two_workers_report_and_write_what_one_process_does(mode, capsys):
    command = [*TRAIN, *mode, "--dropout", "0"]
    outputs = ["--predictions", "two.csv", "--save", "model.pt", "--plot", "plot.svg"]
    two = torchrun("-m", "gnnreduce", *command, *outputs)
    assert cli.main([*command, "--predictions", "one.csv"]) == 0
    one = json.loads(capsys.readouterr().out)
    assert (two["processes"], one["processes"]) == (2, 1)
    assert two["run_scores"] == one["run_scores"] and os.path.getsize("plot.svg")
    expected = pd.read_csv("one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("two.csv"), expected, atol=2e-4)
    assert cli.main(["predict", "model.pt", "graph", "--predictions", "again.csv"]) == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("again.csv"), expected.drop(columns="split"), atol=2e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--batch-size", "50", "--fanout", "3,2"]])
def test_torchrun_restarts_a_killed_worker_and_the_run_goes_on(mode, tmp_path):
    expected = torchrun("-m", "gnnreduce", *TRAIN, *mode, "--predictions", "expected.csv")
    (tmp_path / "dying.py").write_text(DYING)
    outputs = ["--resume", "state.pt", "--predictions", "resumed.csv"]
    resumed = torchrun("--max-restarts=1", "dying.py", *TRAIN, *mode, *outputs)
    assert f"resumed from state.pt after epoch {1 if mode else 4} of run 1" in resumed["notes"]
    assert resumed["run_scores"] == expected["run_scores"]
    assert (tmp_path / "resumed.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()
