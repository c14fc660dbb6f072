"""Training with no model named."""

import copy
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from shared_data import DATA, needs_data
from training.scaling.jobs import outcome

from gnnreduce.datasets import block_model, load
from gnnreduce.training import Classifier, TrainingError, _candidates, _choice, train
from gnnreduce.training._tasks.classification import Classification


def choice(result):
    return next(note for note in result.notes if note.startswith("chose"))


def test_noise_does_not_hide_the_communities_and_a_named_model_is_what_it_says(noisy):
    result, named = train(noisy, epochs=30), train(noisy, "gcn", epochs=30)
    assert result.test_accuracy > 0.9 and result.classifier.uses_structure
    assert f"chose {result.classifier.settings['model']} " in choice(result)
    assert named.test_accuracy < 0.75 and not named.classifier.uses_structure


def test_edges_that_say_nothing_do_not_blur_a_strong_feature():
    data = block_model(500, 2, homophily=0.5, num_features=1, signal=0)
    data.x = data.x + 4 * data.y[:, None]
    result = train(data, epochs=45)
    assert result.test_accuracy > 0.93 and choice(result).startswith("chose sage,")
    # The trials cost the winner nothing, not even a random number.
    named = outcome(train(data, "sage", epochs=45))
    torch.testing.assert_close(outcome(result), named, rtol=0, atol=0)


def test_the_structure_is_not_taken_for_a_gain_that_may_be_luck():
    data = block_model(300, 3, homophily=0.9, signal=2)
    result = train(data, epochs=30)
    assert "with the structure" in choice(result) and not result.classifier.uses_structure


def test_a_bag_of_words_keeps_the_paper_s_gcn_but_a_table_s_categories_do_not(words):
    expected = outcome(train(words, "gcn", epochs=6))
    torch.testing.assert_close(outcome(train(words, epochs=6)), expected, rtol=0, atol=0)
    words.x = torch.eye(300)[torch.arange(240) % 2]
    words.encoding = {"columns": [{"name": "town", "kind": "category"}]}
    assert train(words, epochs=15).test_accuracy > 0.9


def test_on_another_graph_the_second_model_predicts(noisy, tmp_path, caplog):
    result = train(noisy, epochs=15)
    result.classifier.save(tmp_path / "model")
    loaded, expected = Classifier.load(tmp_path / "model"), result.predictions.drop(columns="split")
    pd.testing.assert_frame_equal(loaded.predict(noisy), expected)
    assert loaded.uses_structure and "another graph" not in caplog.text

    other = block_model(200, 3, num_features=1, seed=1)
    plain = train(noisy, loaded._spare.settings["model"], epochs=15).classifier
    pd.testing.assert_frame_equal(loaded.predict(other), plain.predict(other))
    assert "another graph than the model's own" in caplog.text


@pytest.mark.parametrize(("merit", "given"), [(0.4, 20), (0.85, 60)])
def test_only_a_hopeless_second_model_is_cut_short(merit, given, monkeypatch):
    monkeypatch.setattr(_choice, "_EPOCHS_TO_CATCH_UP", 1)
    epochs = {}

    def advance(position, last):
        epochs[position] = min(last, 20 if position else 60)
        history = SimpleNamespace(epochs=range(epochs[position]))
        best = SimpleNamespace(val_merit=0.9 if position else merit)
        return SimpleNamespace(history=history, best_epoch=best, task=Classification(["a", "b"]))

    feed = SimpleNamespace(settings=SimpleNamespace(epochs=60))
    candidates = [_candidates.Candidate(feed, True, structure) for structure in (False, True)]
    _choice.train_in_full(_candidates.Field(candidates, False, None), [1, 0], advance)
    assert epochs == {0: given, 1: 20}


def test_the_structure_can_be_forbidden_or_demanded(noisy, blocks):
    assert "structure" not in choice(train(noisy, epochs=6, structure=False))
    demanded = train(blocks, epochs=3, structure=True).classifier
    assert demanded.uses_structure
    assert len(demanded.predict(block_model(50, 3, num_features=8, seed=1))) == 50


def test_without_features_there_is_no_second_model():
    classifier = train(block_model(200, num_features=0), epochs=3).classifier
    with pytest.raises(TrainingError, match="this is another"):
        classifier.predict(block_model(200, num_features=0, seed=1))


def test_a_large_graph_is_spared_the_eigenvectors(noisy, monkeypatch):
    monkeypatch.setattr(_candidates, "_MOST_NODES", 299)
    result = train(noisy, epochs=3)
    assert "structure is not tried" in result.notes[0] and "structure" not in choice(result)


def test_with_weights_only_models_that_take_them_are_tried(blocks):
    blocks.edge_weight = torch.rand(blocks.num_edges)
    tried = choice(train(blocks, epochs=3, weighted=True))
    assert "appnp" in tried and "sage" not in tried


def test_graphs_with_useless_features_are_told_apart_by_their_shape(shapes, tmp_path):
    for graph in shapes:
        graph.x = torch.zeros(graph.num_nodes, 1)
    result = train(shapes * 2, epochs=12, hidden=16, lr=0.02)
    assert result.test_accuracy == 1 and result.classifier.uses_structure
    result.classifier.save(tmp_path / "model")
    again = Classifier.load(tmp_path / "model").predict(shapes)
    assert (again.prediction == again.label).all()


@pytest.mark.parametrize("kind", ["noisy", "fraud", "prices"])
def test_no_test_label_influences_any_choice(kind, request):
    data = request.getfixturevalue(kind)
    part = torch.arange(data.num_nodes) % 5
    data.train_mask, data.val_mask, data.test_mask = part < 3, part == 3, part == 4
    changed = copy.copy(data)
    # For fraud this makes the class common, and for prices it gives a heavy tail.
    wrong = data.y**9 if kind == "prices" else 1 - data.y.clamp(max=1)
    changed.y = torch.where(data.test_mask, wrong, data.y)
    honest, misled = (train(each, epochs=9, hidden=16) for each in (data, changed))
    assert choice(honest) == choice(misled)
    assert getattr(honest, honest.metric) != getattr(misled, honest.metric)
    pd.testing.assert_frame_equal(*(r.predictions.drop(columns="label") for r in (honest, misled)))


def test_a_fold_chooses_without_the_labels_that_it_tests_on(prices):
    honest = train(prices, folds=3, epochs=3, hidden=8)
    # Folds of numbers do not depend on their values, so the same fold is tested on again.
    number = honest.runs.index(honest._best)
    prices.y = torch.where(torch.tensor(honest.predictions.split == "test"), -prices.y, prices.y)
    misled = train(prices, folds=3, epochs=3, hidden=8)
    same = [a.val_score == b.val_score for a, b in zip(honest.runs, misled.runs, strict=True)]
    assert same == [fold == number for fold in range(3)]


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("edges", "nodes", "label", "noise", "least"),
    [
        *(("lastfm_asia_edges", "lastfm_asia_target", "target", n, 0.86) for n in (0, 1, 10)),
        ("facebook_edges", "facebook_target", "page_type", 0, 0.913),
    ],
)
def test_the_default_on_real_graphs(edges, nodes, label, noise, least, tmp_path):
    table = pd.read_csv(DATA / "csv" / f"{nodes}.csv")
    for column in range(noise):
        table[f"noise {column}"] = torch.randint(100, (len(table),)).numpy()
    table.to_csv(tmp_path / "nodes.csv", index=False)
    data = load(DATA / "csv" / f"{edges}.csv", nodes=tmp_path / "nodes.csv", label=label)
    assert train(data).test_accuracy >= least
