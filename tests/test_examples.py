"""The scripts in examples/, at a small size."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Each script's arguments, and what its result must satisfy.
EXAMPLES = {
    "accelerate_pyg": ({"nodes": 100, "edges": 1000}, lambda difference: difference < 1e-5),
    "forces": ({"molecules": 12, "epochs": 40}, lambda share: share < 0.7),
    "graph_classification": ({"graphs": 300, "epochs": 10}, lambda accuracy: accuracy > 0.8),
    "molecular_dynamics": ({"cells": 5, "steps": 60}, lambda drift: drift < 0.01),
    "networkx_in_and_out": ({}, lambda closest: {"Cosette", "Marius"} <= set(closest)),
    "node_classification": ({"nodes": 600, "epochs": 40}, lambda accuracy: accuracy > 0.9),
    "own_layer": ({"nodes": 50, "edges": 500}, lambda difference: difference < 1e-5),
}
# These need the stand-ins before PyG is imported.
UNDER_RUN = {
    "schnet": ({"molecules": 96, "epochs": 15}, lambda share: share < 0.5),
    "temporal_links": ({"users": 200}, lambda share: share > 0.75),
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, capsys, monkeypatch, tmp_path):
    if path.stem in UNDER_RUN:
        arguments, is_right = UNDER_RUN[path.stem]
        (script := tmp_path / "script.py").write_text(
            f"import runpy; print(runpy.run_path({str(path)!r})['main'](**{arguments}))"
        )
        lines = subprocess.check_output([sys.executable, "-m", "gnnreduce", "run", script])
        assert is_right(float(lines.split()[-1]))
        return
    arguments, is_right = EXAMPLES[path.stem]
    monkeypatch.syspath_prepend(path.parent)
    assert is_right(importlib.import_module(path.stem).main(**arguments))
    assert capsys.readouterr().out
