"""Probabilities that match frequencies, and the decision rule for rare classes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from training.conftest import on_random_edges

from gnnreduce.training import _report, train
from gnnreduce.training._tasks.calibration import temperature_scaling, with_class_shifts
from gnnreduce.training._tasks.classification import Classification


def drawn(count, classes, seed, bias=0.0):
    """Logits, and labels that are drawn from their softmax."""
    generator = torch.Generator().manual_seed(seed)
    logits = 1.5 * torch.randn(count, classes, generator=generator) + bias
    return logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]


@given(st.integers(1, 300), st.integers(2, 6), st.floats(-3, 3), st.booleans())
def test_the_temperature_is_as_good_as_scipy_s(count, classes, log_factor, is_noise):
    logits, y = drawn(count, classes, seed=count)
    logits, y = logits * np.exp(log_factor), y.roll(int(is_noise))

    def objective(log_scale):
        chances = log_softmax(logits.double().numpy() * np.exp(log_scale), axis=1)
        return log_scale**2 / 2 - chances[np.arange(count), y].sum()

    best = minimize_scalar(objective, bounds=(-12, 12), method="bounded").fun
    assert objective(np.log(temperature_scaling(logits, y).scale)) <= best * 1.001 + 0.01


def test_class_shifts_undo_a_known_distortion():
    logits, y = drawn(20_000, 3, seed=0, bias=torch.tensor([3.0, 0, 0]))
    distorted = 0.4 * logits + torch.tensor([-1.0, 0.5, 0])
    found = with_class_shifts(distorted, y, torch.zeros(3))(distorted).softmax(1)
    assert (found - logits.softmax(1)).abs().mean() < 0.005


@given(st.integers(0, 50), st.floats(0, 1), st.integers(2, 20))
def test_the_rule_never_erases_the_common_class(seed, signal, classes):
    prior = torch.tensor([np.log(8 * classes), *[0.0] * (classes - 1)]).float()
    logits, y = drawn(600, classes, seed, prior)
    outputs, names = prior + signal * (logits - prior), [*map(str, range(classes))]
    task = Classification.fit(y, names, True, True, True).with_rule(outputs, y)
    assert (task.decided(outputs)[y == 0] == 0).float().mean() > 0.55


@pytest.mark.parametrize("model", ["sage", "residual", None])
def test_a_class_of_8_percent_is_given_8_percent_and_is_still_found(model):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(6000, 2, generator=generator), (torch.arange(6000) < 480).long()
    x[:, 0] += 1.5 * y
    result = train(on_random_edges(x, y), model, effort="quick", epochs=40, hidden=8, layers=2)
    table = result.predictions
    truth = torch.sigmoid(1.5 * x[:, 0] - 1.5**2 / 2 + np.log(8 / 92)).numpy()  # By Bayes' rule.
    assert table.p_1.mean() == pytest.approx(0.08, abs=0.01)
    assert np.abs(table.p_1 - truth).mean() < 0.025
    assert min(each["recall"] for each in result.per_class.values()) > 0.65
    flagged = table[table.prediction == "1"]
    assert (flagged.confidence == flagged.p_1).all() and flagged.confidence.min() < 0.2


@pytest.mark.parametrize("model", ["sage", None])
def test_a_class_that_a_feature_marks_is_not_lost_among_many_rare_ones(model):
    y = (torch.arange(900) % 60 - 39).clamp(min=0)
    noise = torch.randn(900, generator=torch.Generator().manual_seed(0))
    data = on_random_edges(torch.stack([(y == 0).float(), noise], 1), y)
    result = train(data, model, effort="quick", epochs=60, hidden=16)
    assert result.metric == "balanced_accuracy" and result.per_class["0"]["recall"] > 0.97


def test_a_class_of_seven_does_not_choose_the_epoch(blocks):
    labels, kept = blocks.y.clone(), []
    for seed in range(3):
        few = torch.randperm(240, generator=torch.Generator().manual_seed(seed))[:7]
        blocks.y, blocks.class_names = labels.index_fill(0, few, 3), [*"abcd"]
        for mask, own in zip(("train", "val", "test"), few.split([5, 1, 1]), strict=True):
            blocks[f"{mask}_mask"][few] = torch.isin(few, own)
        result = train(blocks, "sage", epochs=40)
        assert result.metric == "balanced_accuracy" and result.test_accuracy > 0.85
        kept.append(result.runs[0].best_epoch)
    assert min(kept) > 8


def test_a_class_with_no_test_example_has_dashes(blocks):
    blocks.test_mask &= blocks.y != 2
    result = train(blocks, "gcn", epochs=1)
    assert result.per_class["2"] == {"precision": None, "recall": None, "support": 0}
    assert _report.describe(result).splitlines()[-1].split() == ["'2'", "-", "-", "0"]
