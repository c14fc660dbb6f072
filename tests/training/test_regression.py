import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnreduce.training import Classifier, TrainingError, _report, train
from gnnreduce.training._settings import MODELS
from gnnreduce.training._tasks.regression import Regression


@pytest.mark.parametrize("options", [{"epochs": 60}, {"batch_size": 60, "epochs": 15}])
def test_the_scores_are_those_of_the_predictions(options, prices, tmp_path):
    prices.y = 1e5 * prices.y - 2e5
    prices.y[:50] = torch.nan
    result = train(prices, "sage", **options)
    table = result.predictions
    assert list(table) == ["id", "prediction", "label", "split"]
    assert (table.label.isna() == (table.split == "")).all() and table.prediction.notna().all()
    np.testing.assert_array_equal(table.label.astype("float32"), prices.y)
    training, val, test = (table[table.split == part] for part in ("train", "val", "test"))
    errors = test.prediction - test.label
    assert result.test_mae == pytest.approx(errors.abs().mean(), rel=1e-4)
    assert result.test_rmse == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-4)
    assert 0.9 < result.test_r2 == pytest.approx(1 - (errors**2).mean() / np.var(test.label))
    assert result.val_score == pytest.approx((val.prediction - val.label).abs().mean(), rel=1e-4)
    mean = (test.label - training.label.mean()).abs().mean()
    assert result.baselines["mean"] == pytest.approx(mean, rel=1e-4)
    assert result.test_mae < result.baselines["mlp_without_edges"] < result.baselines["median"]
    assert result.test_accuracy is None and result.per_class is None

    result.classifier.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(prices), table.drop(columns="split"))
    prices.y = None
    assert loaded.task == "regress" and loaded.predict(prices).label.isna().all()


@pytest.mark.parametrize("model", MODELS)
def test_every_model_regresses(model, prices):
    losses = [e.train_loss for e in train(prices, model, epochs=5, hidden=8).runs[0]._history]
    assert losses[-1] < losses[0]


def test_a_heavy_tail_does_not_drown_the_usual_labels(prices):
    prices.y = (1.5 * prices.y).exp()
    table = train(prices, "sage", epochs=80).predictions.query("split == 'test'")
    assert (table.prediction / table.label - 1).abs().median() < 0.25 and table.prediction.min() > 0


@given(st.lists(st.floats(-(2.0**40), 2.0**40, width=32), min_size=1), st.integers(0, 100))
def test_training_labels_come_back_from_the_model_s_scale(values, zeros):
    y = torch.tensor(values + [0.0] * zeros).double()
    task = Regression.fit(y)
    back = task.table(task.elected(task.votes(y)), None).prediction
    np.testing.assert_allclose(back, y, rtol=1e-5, atol=1e-9 * float(y.abs().max()))


def test_timestamps_keep_all_their_digits(prices, tmp_path):
    prices.y = 1_700_000_000.125 + (20 * prices.y).round().double()
    result = train(prices, "sage", epochs=60)
    table = result.predictions
    assert table.label.tolist() == prices.y.tolist()
    # float32 has only every 128th number here.
    assert (table.prediction - table.label).abs().mean() < 8 and result.test_mae < 8
    result.classifier.save(tmp_path / "model")
    again = Classifier.load(tmp_path / "model").predict(prices)
    pd.testing.assert_frame_equal(again, table.drop(columns="split"), check_exact=True)


def test_the_default_finds_a_number_in_the_degrees(prices):
    prices.y = prices.edge_index[1].bincount(minlength=300) + 0.5
    assert train(prices, epochs=45).test_r2 > 0.7


def test_whole_graphs_are_regressed_reported_and_plotted(shapes, tmp_path):
    for graph in shapes:
        graph.y = 0.5 * graph.num_nodes + 10.25 * graph.y[None]
    result = train(shapes, "gcn", epochs=30, hidden=16, batch_size=8, runs=2)
    assert result.test_r2 > 0.8 and result.test_mae < result.baselines["mlp_without_edges"] / 2
    assert result.val_score > result._best.val_score == min(r.val_score for r in result.runs)
    values = json.loads(json.dumps(_report.values(result), allow_nan=False))
    assert values["test_rmse"] == result.test_rmse and "test_accuracy" not in values
    assert f"test R²         {result.test_r2:.3f}" in _report.describe(result)
    result.plot(tmp_path / "plot.svg")
    drawing = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert "MAE" in drawing and "predicted" in drawing


@pytest.mark.parametrize(
    ("labels", "asked", "task"),
    [
        (lambda n: n // 3, None, "classify"),
        (lambda n: (n % 3).float().where(n > 9, torch.nan), None, "classify"),
        (lambda n: (n % 3).float() - 1, None, "classify"),
        (lambda n: (n % 3).float(), "regress", "regress"),
        (lambda n: n % 3 / 2, None, "regress"),
        (lambda n: (n // 3).float(), None, "regress"),
        (lambda n: (n // 3).float(), "classify", "classify"),
    ],
)
def test_the_task_of_a_plain_graph_follows_its_labels(labels, asked, task, prices):
    prices.y = labels(torch.arange(300))
    assert train(prices, "sgc", task=asked, epochs=1).classifier.task == task


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y / 0, {}, "one finite number per node"),
        (lambda y: y.double() * 1e300, {}, "within float32"),
        (lambda y: y[:, None].expand(-1, 2), {}, "one finite number per node"),
        (lambda y: y * 0 + 0.5, {}, "only one value"),
        (lambda y: y * torch.nan, {"task": "regress"}, "no labels"),
        (lambda y: y, {"task": "classify"}, "one class number"),
    ],
)
def test_wrong_numbers_are_named(change, options, message, prices):
    prices.y = change(prices.y)
    with pytest.raises(TrainingError, match=message):
        train(prices, **options)
