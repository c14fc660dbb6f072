"""Training with no model named."""

import copy

import pandas as pd
import pytest
import torch
from shared_data import DATA, needs_data
from training.scaling.jobs import outcome

from gnnreduce.datasets import block_model, load
from gnnreduce.training import Classifier, TrainingError, _plan, _trainer, train
from gnnreduce.training._choice import Choice


def choice(result):
    return next(note for note in result.notes if note.startswith("chose"))


def test_noise_does_not_hide_the_communities_and_a_named_model_is_what_it_says(noisy):
    result, named = train(noisy, epochs=30, hidden=16, layers=2), train(noisy, "gcn", epochs=30)
    assert result.test_accuracy > 0.9
    assert result.classifier.settings["model"] in choice(result).partition(";")[0]
    assert named.test_accuracy < 0.75 and not named.classifier.uses_structure


def test_edges_that_say_nothing_do_not_blur_a_strong_feature():
    data = block_model(500, 2, homophily=0.5, num_features=1, signal=0)
    data.x = data.x + 4 * data.y[:, None]
    assert train(data, epochs=30, hidden=16).test_accuracy > 0.93


def test_the_other_candidates_cost_the_winner_nothing_not_even_a_random_number(prices):
    options = {"epochs": 20, "hidden": 16, "layers": 2, "patience": 20}
    result = train(prices, effort="quick", **options)
    named = train(prices, result.classifier.settings["model"], **options)
    torch.testing.assert_close(outcome(result), outcome(named), rtol=0, atol=0)


def test_the_structure_is_not_taken_for_a_gain_that_may_be_luck():
    data = block_model(300, 3, homophily=0.9, signal=2)
    assert not train(data, epochs=30, hidden=16).classifier.uses_structure


@pytest.mark.parametrize(
    ("error", "is_tie", "reason"),
    [
        (0.1, False, "beyond luck, and 48 validation examples do not show"),
        (0.9, False, "0.900 against 0.500"),
        (0.1, True, "48 validation examples cannot tell most of the candidates apart"),
    ],
)
def test_a_candidate_that_scored_higher_and_was_not_chosen_is_given_a_reason(
    error, is_tie, reason, blocks, monkeypatch
):
    def choose(field, fits, most):
        names = [field.name(position) for position in fits]
        plain, structural = names.index("mlp"), names.index("sage with the structure")
        return Choice({plain: 1}, [], {plain: (0.5, 0.5), structural: (1.0, error)}, 0.5, is_tie)

    monkeypatch.setattr(_trainer, "choose", choose)
    notes = train(blocks, epochs=1, hidden=8).notes
    assert notes[1].startswith("sage with the structure scored higher (100.0%), but")
    assert reason in notes[1]


def test_the_lucky_winner_of_a_tiny_validation_set_is_not_trusted():
    """Ten validation nodes with random labels can rank nothing."""
    data = block_model(50, 2, homophily=0.5, signal=0)
    members = train(data, epochs=6, hidden=8, structure=False).classifier.members
    assert [member["model"] for member in members] == ["residual", "sage", "gcn"]


def test_a_bag_of_words_is_searched_like_any_other_data(words):
    words.edge_index = torch.randint(240, (2, 2400), generator=torch.Generator().manual_seed(0))
    assert train(words, epochs=30, hidden=16).test_accuracy > 0.8
    assert train(words, "gcn", epochs=30).test_accuracy < 0.65


def test_a_table_s_categories_that_say_nothing_do_not_hide_the_communities(words):
    words.x = torch.eye(300)[torch.arange(240) % 2]
    assert train(words, epochs=15, hidden=16).test_accuracy > 0.9


def test_on_another_graph_the_second_model_predicts(noisy, tmp_path, caplog):
    result = train(noisy, epochs=15, layers=2)
    result.classifier.save(tmp_path / "model")
    loaded, expected = Classifier.load(tmp_path / "model"), result.predictions.drop(columns="split")
    pd.testing.assert_frame_equal(loaded.predict(noisy), expected)
    assert loaded.uses_structure and "another graph" not in caplog.text

    other = block_model(200, 3, num_features=1, seed=1)
    plain = result.classifier._spare
    assert not plain.uses_structure
    pd.testing.assert_frame_equal(loaded.predict(other), plain.predict(other))
    assert "another graph than the model's own" in caplog.text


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
    monkeypatch.setattr(_plan, "_MOST_NODES", 299)
    result = train(noisy, epochs=3)
    assert "structure is not tried" in result.notes[0] and "structure" not in choice(result)


def test_with_weights_only_models_that_take_them_are_tried(blocks):
    blocks.edge_weight = torch.rand(blocks.num_edges)
    tried = choice(train(blocks, effort="quick", epochs=3, weighted=True))
    assert "appnp" in tried and "residual gcn" in tried and "sage" not in tried


def test_graphs_with_useless_features_are_told_apart_by_their_shape(shapes, tmp_path):
    for graph in shapes:
        graph.x = torch.zeros(graph.num_nodes, 1)
    result = train(shapes * 2, epochs=12, hidden=16, lr=0.02)
    assert result.test_accuracy == 1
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
