"""Settings shared by the tests and the docstring examples."""

import pytest
import torch
from hypothesis import HealthCheck, settings

# Importing these would put the stand-in under PyG, which the tests use as an oracle.
collect_ignore_glob = ["gnnreduce/compat/_stand_ins/path", "tests/compat/uses_*.py"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--backend", help="run only the tests of this backend, such as cuda")
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run every Nth test")


@pytest.fixture(autouse=True)
def _seed(doctest_namespace):
    doctest_namespace["torch"] = torch
    torch.manual_seed(0)
