"""The papers' accuracies on the public data. `benchmarks/accuracy.py` holds the whole table."""

import importlib.util
import sys
from pathlib import Path

import pytest
from shared_data import DATA, needs_data

from gnnreduce.datasets import load
from gnnreduce.training import train

pytestmark = needs_data

spec = importlib.util.spec_from_file_location(
    "accuracy", Path(__file__).parents[2] / "benchmarks" / "accuracy.py"
)
accuracy = importlib.util.module_from_spec(spec)
spec.loader.exec_module(accuracy)

QUICK = {"cora/gcn": 10, "cora/sgc": 3, "lastfm/gcn": 1}


@pytest.fixture
def status(monkeypatch, caplog):
    caplog.set_level("ERROR", "gnnreduce")  # Also undoes the script's own setting afterwards.

    def status(flags):
        monkeypatch.setattr(sys, "argv", ["", "--data", str(DATA), *flags.split()])
        return accuracy.main()

    return status


@pytest.mark.parametrize(
    ("row", "runs"),
    [
        *QUICK.items(),
        *(pytest.param(r, 10, marks=pytest.mark.slow) for r in accuracy.ROWS if QUICK.get(r) != 10),
    ],
)
def test_the_row_reaches_what_is_needed(row, runs, status):
    assert status(f"--only {row} --runs {runs}") == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minesweeper", "squirrel_filtered", "texas", "cora"])
def test_with_no_flags_it_reaches_the_target(name, status):
    assert status(f"--effort normal --only {name}") == 0


@pytest.mark.slow
def test_a_rare_class_is_calibrated(status):
    assert status("--calibration") == 0


def test_the_genes_of_the_diseasome_are_not_erased():
    data = load(DATA / "formats" / "diseasome.gexf.zip", label="disclass")
    assert train(data, effort="quick").per_class["gene"]["recall"] > 0.98
