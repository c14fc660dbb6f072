"""Training on each device that is here."""

import numpy as np
import pytest
import torch
from training.scaling.jobs import outcome

from gnnreduce.training import train
from gnnreduce.training._settings import MODELS


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu), "cpu"])
def device(request):
    return request.param


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["words", "shapes"])
@pytest.mark.parametrize("model", MODELS)
def test_each_model_learns_on_a_gpu_and_predicts_anywhere(model, kind, request):
    data = request.getfixturevalue(kind)
    result = train(data, model, epochs=40, layers=2, lr=0.02, device="cuda")
    assert result.test_accuracy > 0.7
    for device in ("cpu", "cuda"):
        again = result.classifier.predict(data, device=device)
        np.testing.assert_allclose(again.confidence, result.predictions.confidence, atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("words", {"model": "gat", "hidden": 8}),
        ("blocks", {"model": "sage", "batch_size": 50, "fanout": [3, 2]}),
        ("shapes", {"model": "pna", "batch_size": 12, "hidden": 8}),
    ],
)
def test_a_run_repeats_to_the_bit_and_can_be_resumed(device, kind, options, request, tmp_path):
    data, options = request.getfixturevalue(kind), {"epochs": 4, "device": device, **options}
    expected = outcome(train(data, **options))
    for _ in range(2):
        found = outcome(train(data, resume=tmp_path / "state", **options))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
