"""The benchmarks of whole models and scripts still run. Their times are not checked."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def output_of(*arguments: str) -> str:
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True)


def test_models_measures_one_model_and_skips_an_absent_package():
    program = (
        "import runpy, sys; sys.modules['chgnet'] = None; "
        "runpy.run_module('benchmarks.models', run_name='__main__')"
    )
    output = output_of("-c", program, "attentive_fp", "chgnet", "--rounds", "1", "--errors")
    measured, skipped = output.splitlines()[2:4]
    errors = ",".join(measured.split("|")[-3:-1]).split(",")
    assert all(0 < float(error) < 1e-3 for error in errors)
    assert "`chgnet` | skipped: No module named" in skipped
    assert "Geometric means of 1 " in output


def test_scripts_trains_to_the_same_loss():
    output = output_of("-m", "benchmarks.scripts", "link_prediction", "--rounds", "1")
    assert "Geometric mean of 1:" in output
    assert "DIFFER" not in output
