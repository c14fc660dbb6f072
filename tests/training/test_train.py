import statistics

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from gnnreduce.datasets import block_model, load
from gnnreduce.training import TrainingError, TrainingInterrupted, train
from gnnreduce.training._settings import MODELS
from gnnreduce.training._tasks import classification


def weights(result):
    return torch.cat([p.flatten() for p in result.classifier._model.parameters()])


@pytest.mark.parametrize("model", [name for name in MODELS if name != "mlp"])
def test_every_model_beats_the_features_alone(model, blocks):
    assert train(blocks, model, epochs=40, hidden=32).test_accuracy > 0.8


def test_the_baseline_does_not_see_the_edges(blocks):
    result = train(blocks, "mlp", epochs=30)
    assert 0.45 < result.test_accuracy < 0.8
    blocks.edge_index = blocks.edge_index[:, :0]
    assert torch.equal(weights(train(blocks, "mlp", epochs=30)), weights(result))


@pytest.mark.parametrize("model", MODELS)
def test_every_model_classifies_graphs(model, shapes):
    result = train(shapes, model, epochs=15, hidden=16, batch_size=8, lr=0.02)
    assert result.test_accuracy == 1 and len(result.predictions) == len(shapes)


@pytest.mark.parametrize("model", MODELS)
def test_a_graph_without_edges_trains(model, blocks):
    blocks.edge_index = blocks.edge_index[:, :0]
    assert train(blocks, model, epochs=2, hidden=8).predictions.confidence.between(0.33, 1).all()


def test_a_bag_of_words_trains_alike_in_every_layout(words):
    dense = train(words, "gcn", epochs=40)
    assert dense.classifier.settings["hidden"] == 16 and dense.test_accuracy > 0.9
    words.x = words.x.to_sparse()
    assert torch.equal(weights(train(words, "gcn", epochs=40)), weights(dense))


def test_without_features_it_learns_from_the_structure():
    result = train(block_model(400, 4, num_features=0), "gcn", epochs=30)
    assert result.test_accuracy > 0.9 and "no features" in result.notes[0]


def test_structure_adds_to_features_that_say_nothing():
    data = block_model(400, 4, num_features=1, signal=0)
    assert train(data, "mlp", epochs=30).test_accuracy < 0.45
    result = train(data, "mlp", epochs=30, structure=True)
    assert result.test_accuracy > 0.85 and "no baseline" in result.notes[1]


def test_weights_are_used_only_when_asked_for():
    data = block_model(300, 3, homophily=1 / 3, degree=20)
    data.edge_weight = torch.where(data.y[data.edge_index].diff(dim=0)[0] == 0, 1.0, 0.01)
    plain = train(data, "gcn", epochs=30)
    assert plain.test_accuracy < 0.7 and "--weighted" in plain.notes[0]
    assert train(data, "gcn", epochs=30, weighted=True).test_accuracy > 0.9


def test_test_labels_have_no_influence(blocks):
    honest = train(blocks, "gcn", epochs=20, runs=2)
    blocks.y = torch.where(blocks.test_mask, (blocks.y + 1) % 3, blocks.y)
    misled = train(blocks, "gcn", epochs=20, runs=2)
    assert torch.equal(weights(honest), weights(misled))
    assert honest.test_accuracy > 0.9 and misled.test_accuracy < 0.1


def test_the_scores_are_those_of_the_predictions(blocks):
    blocks.y[blocks.y == 2] = torch.randint(-1, 3, (80,))
    result = train(blocks, "mlp", epochs=10)
    table = result.predictions
    assert table.id.tolist() == blocks.node_ids and table.prediction.isin(["0", "1", "2"]).all()
    assert ((table.label == "") == (table.split == "")).all() and (table.label == "").any()
    training, val, test = (table[table.split == part] for part in ("train", "val", "test"))
    f1 = []
    for name in "012":
        said, true = test.prediction == name, test.label == name
        hits = (said & true).sum()
        f1.append(statistics.harmonic_mean([hits / said.sum(), hits / true.sum()]) if hits else 0)
    assert result.test_accuracy == pytest.approx((test.label == test.prediction).mean())
    assert result.val_accuracy == pytest.approx((val.label == val.prediction).mean())
    assert result.macro_f1 == pytest.approx(np.mean(f1))
    majority = training.label.mode()[0]
    assert result.majority_accuracy == pytest.approx((test.label == majority).mean())
    confusion = pd.crosstab(test.label, test.prediction).reindex(columns=[*"012"], fill_value=0)
    assert result.runs[0].confusion.tolist() == confusion.to_numpy().tolist()


def test_it_stops_early_and_keeps_the_best_epoch(blocks):
    result = train(blocks, "mlp", patience=5, lr=0.05)
    (run,) = result.runs
    _, loss, accuracy, _ = map(np.array, zip(*run._history, strict=True))
    assert run.epochs == max(loss.argmin(), accuracy.argmax()) + 1 + 5
    assert run.val_accuracy == accuracy.max() == accuracy[run.best_epoch - 1]
    cut_short = train(blocks, "mlp", epochs=run.best_epoch, lr=0.05)
    assert torch.equal(weights(result), weights(cut_short))


def test_runs_are_seeded_one_by_one_and_leave_the_global_seed_alone(blocks):
    state = torch.get_rng_state()
    result = train(blocks, "mlp", epochs=5, runs=3, seed=7)
    assert torch.equal(torch.get_rng_state(), state)
    singles = [train(blocks, "mlp", epochs=5, seed=seed) for seed in (7, 8, 9)]
    accuracies = [single.test_accuracy for single in singles]
    assert result.test_accuracy == pytest.approx(np.mean(accuracies))
    assert 0 < result.test_accuracy_std == pytest.approx(np.std(accuracies, ddof=1))
    best = max(singles, key=lambda single: single.val_accuracy)
    assert torch.equal(weights(result), weights(best))


def test_cross_validation_tests_every_example_once(shapes):
    result = train(shapes, "gcn", folds=4, epochs=1)
    assert [run.confusion.sum(1).tolist() for run in result.runs] == [[5, 5]] * 4


def test_a_plain_pyg_graph_gets_a_split(blocks):
    with torch.no_grad():
        result = train(
            Data(blocks.x.double(), blocks.edge_index.int(), y=blocks.y), "gcn", epochs=20
        )
    assert result.predictions.split.value_counts().to_dict() == {
        "train": 144,
        "val": 48,
        "test": 48,
    }
    assert result.test_accuracy > 0.9


@pytest.fixture
def interrupt(monkeypatch):
    """Presses Ctrl-C in the given epoch, counted over all runs, when its step is half done."""

    def interrupt(epoch):
        calls = iter(range(1, 10**6))

        def loss(*arguments, **options):
            if next(calls) == 2 * epoch:
                raise KeyboardInterrupt
            return torch.nn.functional.cross_entropy(*arguments, **options)

        monkeypatch.setattr(classification, "cross_entropy", loss)

    return interrupt


def test_ctrl_c_keeps_the_best_model_so_far(blocks, interrupt):
    expected = train(blocks, "gcn", epochs=6)
    interrupt(7)
    with pytest.raises(TrainingInterrupted) as stop:
        train(blocks, "gcn", runs=3)
    assert torch.equal(weights(stop.value.result), weights(expected))
    assert stop.value.result.notes == ["interrupted after 0 of 3 runs"]


def test_an_unfinished_run_does_not_count_in_the_mean(blocks, interrupt):
    expected = train(blocks, "gcn", epochs=10)
    interrupt(12)
    with pytest.raises(TrainingInterrupted) as stop:
        train(blocks, "gcn", epochs=10, runs=3)
    assert [run.test_accuracy for run in stop.value.result.runs] == [expected.test_accuracy]


def test_ctrl_c_before_any_model_is_a_plain_interrupt(blocks, interrupt):
    interrupt(1)
    with pytest.raises(KeyboardInterrupt) as stop:
        train(blocks)
    assert stop.type is KeyboardInterrupt


@pytest.mark.parametrize("epoch", [3, 24])
def test_ctrl_c_amid_the_trials_keeps_the_best_candidate(epoch, noisy, interrupt):
    interrupt(epoch)
    with pytest.raises(TrainingInterrupted) as stop:
        train(noisy, epochs=12)
    result = stop.value.result
    assert result.classifier.uses_structure == (epoch == 24)
    assert list(result.baselines) == ["majority_class"] and "interrupted" in result.notes[-1]


def test_ctrl_c_amid_the_baselines_keeps_the_finished_runs(blocks, interrupt):
    expected = train(blocks, "gcn", epochs=3)
    interrupt(4)
    with pytest.raises(TrainingInterrupted) as stop:
        train(blocks, "gcn", epochs=3)
    assert torch.equal(weights(stop.value.result), weights(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gnn"}, "model must be one of residual, gcn, sage"),
        ({"effort": "high"}, "effort must be one of quick, normal, thorough, got 'high'"),
        ({"conv": "cheb"}, "conv must be one of sage, gcn, gat, gine"),
        ({"model": "gcn", "norm": "layer"}, "--norm applies to the residual model, not to gcn"),
        ({"conv": "gine"}, "--conv gine needs edges with features"),
        ({"conv": "sage", "weighted": True}, "sage takes no edge weights"),
        ({"model": "label_propagation", "structure": False}, "does not go with --no-structure"),
        ({"task": "rank"}, "task must be 'classify', 'regress' or None, got 'rank'"),
        ({"task": "regress"}, "an integer y is always classes"),
        ({"runs": 0}, "runs must be an integer, 1 or more, got 0"),
        ({"epochs": 2.5}, "epochs must be an integer"),
        ({"seed": -1}, "seed must be an integer"),
        ({"folds": 2}, "folds must be an integer, from 3 to 240"),
        ({"dropout": 1.0}, "dropout must be at least 0 and below 1"),
        ({"lr": float("nan")}, "lr must be"),
        ({"model": "gat", "hidden": 12}, "multiple of gat's 8 heads"),
        ({"model": "sage", "weighted": True}, "sage takes no edge weights"),
        ({"weighted": True}, "one weight per edge"),
        ({"device": "gpu"}, "--device gpu: expected cpu, cuda"),
        ({"device": "cuda:99"}, "--device cuda:99 is not available; torch finds cpu"),
        ({"model": "mlp", "layers": 12, "lr": 9e5}, "the loss is not finite in epoch 1"),
    ],
)
def test_a_wrong_option_is_named(options, message, blocks):
    with pytest.raises(TrainingError, match=message):
        train(blocks, **options)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x", lambda data: data.x / 0, "x holds NaN or infinity"),
        ("x", lambda data: data.x[1:], r"x must have shape \(240, features\)"),
        ("x", lambda data: data.x.numpy(), "x must be a tensor, got ndarray"),
        ("edge_index", lambda data: data.edge_index - 1, "runs from -1 to 238"),
        ("edge_index", lambda data: data.edge_index.T, r"shape \(2, edges\)"),
        ("y", lambda data: None, "no labels; .*--label"),
        ("y", lambda data: data.y * 0, "only one class"),
        ("y", lambda data: data.y / 2, "one class number"),
        ("y", lambda data: data.y + 1, "beyond data.class_names"),
        ("val_mask", lambda data: data.train_mask, "val_mask shares nodes"),
        ("val_mask", lambda data: data.val_mask.nonzero(), "val_mask must be a bool tensor"),
        ("test_mask", lambda data: data.test_mask & False, "test set .test_mask. has no labelled"),
    ],
)
def test_wrong_data_is_named(name, change, message, blocks):
    blocks[name] = change(blocks)
    with pytest.raises(TrainingError, match=message):
        train(blocks)


@pytest.mark.parametrize("data", ["cora", None, [], HeteroData(), Data(x=torch.eye(3))], ids=type)
def test_what_is_no_graph_is_refused(data):
    with pytest.raises(TrainingError, match="data must be a PyG Data"):
        train(data)


def test_a_class_with_no_training_example_is_noted_and_numpy_numbers_are_taken():
    data = block_model(90, 3)
    assert not any("has the class" in note for note in train(data, "gcn", epochs=1).notes)
    data.train_mask &= data.y != 2
    result = train(data, "gcn", epochs=np.int64(2), seed=np.int32(1), lr=np.float32(0.5))
    assert f"no training example has the class {data.class_names[2]!r}" in " ".join(result.notes)
    assert type(result.classifier.settings["epochs"]) is int


@pytest.mark.parametrize("wrong", [{"directed": "no"}, {"nodes": [1]}, {"header": 0}])
def test_load_names_an_argument_of_the_wrong_type(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        load("karate", **wrong)
