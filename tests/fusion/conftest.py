import pytest
import torch

from gnnreduce._fusion import choice
from gnnreduce.layers import _edges


@pytest.fixture(autouse=True)
def fusing_at_any_size(monkeypatch):
    monkeypatch.setattr(choice, "FEWEST_NUMBERS", dict.fromkeys(choice.FEWEST_NUMBERS, 0))
    monkeypatch.setattr(_edges, "FEWEST_EDGES", 0)
    yield
    torch.compiler.reset()
