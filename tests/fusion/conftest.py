import pytest
import torch

from gnnreduce._fusion import choice


@pytest.fixture(autouse=True)
def fusing_at_any_size(monkeypatch):
    monkeypatch.setattr(choice, "FEWEST_NUMBERS", dict.fromkeys(choice.FEWEST_NUMBERS, 0))
    yield
    torch.compiler.reset()
