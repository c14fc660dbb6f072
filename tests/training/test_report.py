"""Baselines, rare classes, probabilities, and what is said of them."""

import csv
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnreduce.datasets import block_model
from gnnreduce.training import _report, train, write_predictions
from gnnreduce.training._tasks.classification import area_under_curve, rare_classes


def pairwise_auc(scores, is_positive):
    positive = [s for s, p in zip(scores, is_positive, strict=True) if p]
    negative = [s for s, p in zip(scores, is_positive, strict=True) if not p]
    wins = [(a > b) + (a == b) / 2 for a, b in itertools.product(positive, negative)]
    return np.mean(wins) if wins else None


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1))
def test_the_auc_counts_pairs(rows):
    scores, is_positive = zip(*rows, strict=True)
    found = area_under_curve(torch.tensor(scores).float(), torch.tensor(is_positive))
    assert found == pytest.approx(pairwise_auc(scores, is_positive))


@pytest.mark.parametrize(
    ("sizes", "rare"),
    [
        ([97, 3], [1]),
        ([65, 35], []),
        ([40, 0, 40, 8], [3]),
        ([50, 50, 1], []),  # A slip of the pen.
        ([50] * 11 + [6], [11]),
        ([100, 90, 80] + [10] * 8, []),  # A long tail.
        ([900] + [10] * 8, [*range(1, 9)]),
        ([7], []),
    ],
)
def test_which_classes_are_rare(sizes, rare):
    assert rare_classes(torch.repeat_interleave(torch.tensor(sizes))) == rare


@pytest.mark.parametrize("options", [{}, {"model": "sage", "batch_size": 600, "epochs": 10}])
def test_most_of_a_rare_class_is_flagged_and_the_headline_shows_it(options, fraud):
    result = train(fraud, **{"epochs": 30, "hidden": 16, **options})
    table = result.predictions
    val, test = (table[table.split == part] for part in ("val", "test"))

    def recalls(rows):
        return [(rows.prediction[rows.label == name] == name).mean() for name in "01"]

    assert min(recalls(test)) > 0.6 and "'1' is rare" in result.notes[0]
    assert result.metric == "balanced_accuracy"
    assert result.baselines["majority_class"] == pytest.approx(0.5)
    assert result.balanced_accuracy == pytest.approx(np.mean(recalls(test)))
    assert result.val_score == pytest.approx(np.mean(recalls(val)))
    assert result.val_accuracy == pytest.approx((val.label == val.prediction).mean())
    assert result.auc == pytest.approx(pairwise_auc(test.p_1, test.label == "1"), abs=1e-3)
    assert result.per_class["1"] == {
        "precision": pytest.approx((test.label[test.prediction == "1"] == "1").mean()),
        "recall": pytest.approx(recalls(test)[1]),
        "support": 12,
    }
    text = _report.describe(result)
    assert text.index("test balanced") < text.index("test AUC") < text.index("test accuracy")


@pytest.mark.parametrize("options", [{}, {"batch_size": 100}])
def test_label_propagation_is_zhou_s(options):
    data = block_model(300, 3, homophily=0.6, degree=4)
    adjacency = np.eye(300)
    adjacency[tuple(data.edge_index)] = 1
    scale = adjacency.sum(1) ** -0.5
    known = spread = np.eye(3)[data.y] * data.train_mask.numpy()[:, None]
    for _ in range(20):
        spread = 0.9 * (scale[:, None] * adjacency * scale) @ spread + 0.1 * known
    expected = (spread.argmax(1) == data.y.numpy())[data.test_mask].mean()
    result = train(data, "gcn", epochs=1, **options)
    assert 0.5 < result.baselines["label_propagation"] == pytest.approx(expected)
    assert result.baselines["majority_class"] == result.majority_accuracy


@pytest.mark.parametrize("kind", ["blocks", "words"])
def test_the_baseline_without_edges_sees_the_features_alone(kind, request):
    data = request.getfixturevalue(kind)
    found = train(data, "gcn", epochs=30).baselines["mlp_without_edges"]
    assert found == pytest.approx(train(data, "mlp", epochs=30).test_accuracy, abs=0.1)
    data.edge_index = data.edge_index[:, :0]
    assert train(data, "sgc", epochs=30).baselines["mlp_without_edges"] == found > 0.45


@pytest.mark.parametrize("kind", ["blocks", "fraud", "prices"])
def test_of_shuffled_labels_it_says_that_nothing_was_learnt(kind, request):
    data, options = request.getfixturevalue(kind), {"epochs": 21, "hidden": 16}
    assert "nothing was learnt" not in " ".join(train(data, "sage", **options).notes)
    data.y = data.y[torch.randperm(len(data.y), generator=torch.Generator().manual_seed(0))]
    assert "nothing was learnt" in " ".join(train(data, **options).notes)


def test_it_names_the_baselines_that_were_not_beaten(blocks):
    (note,) = train(blocks, "mlp", epochs=30).notes
    assert note.startswith("the model does not beat label propagation")
    blocks.x = torch.zeros_like(blocks.x)
    assert train(blocks, "mlp", epochs=2).notes[-1] == "the model beats none of the baselines"


def test_each_class_has_its_probability_under_a_name_that_stays_text(blocks, tmp_path):
    blocks.class_names = ["=1+1", "a;=B1", 'x,"y"\r=C1']
    table, names = (
        train(blocks, "gcn", epochs=2).predictions,
        [f"p_{name}" for name in blocks.class_names],
    )
    assert list(table) == ["id", "prediction", "confidence", "label", "split", *names]
    np.testing.assert_allclose(table[names].sum(axis=1), 1, atol=2e-4)
    for _, row in table.iterrows():
        assert row[f"p_{row.prediction}"] == row.confidence == max(row[names])
    write_predictions(table, tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        assert next(csv.reader(file)) == list(table)
    assert '"p_a;=B1"' in (tmp_path / "p.csv").read_text()


@pytest.mark.parametrize(("classes", "columns"), [(50, 55), (51, 5)])
def test_many_classes_get_no_probabilities_and_a_short_list(classes, columns):
    result = train(block_model(255, classes), "gcn", epochs=1)
    assert result.predictions.shape[1] == columns and len(result.per_class) == classes
    assert ("and 1 more" in _report.describe(result)) == (classes == 51)
