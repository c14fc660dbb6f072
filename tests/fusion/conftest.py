import pytest
import torch


@pytest.fixture(autouse=True)
def _fusing(fusing_at_any_size):
    yield
    torch.compiler.reset()
