"""How the search spends its budget."""

import random
import re
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnreduce.datasets import block_model
from gnnreduce.training import Classifier, TrainingError, _networks, _plan, _search, train
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._loop import Epoch, History
from gnnreduce.training._plan import TrainingRequest, plan_for, work_of
from gnnreduce.training._work import EFFORT

OPTIONS = "hidden layers conv norm batch_size weighted balanced"


def request_for(nodes, effort):
    """Only the sizes of a graph are planned with, so a large one needs no memory."""
    examples = Examples(block_model(40, num_features=8))
    examples.nodes, examples.edge_index = nodes, torch.zeros(1).expand(2, 10 * nodes)
    return TrainingRequest(
        examples, None, None, effort, dict.fromkeys(OPTIONS.split()), False, nodes // 2
    )


def searched(request, floors, histories):
    """Runs the search on made-up learning curves, each of which falls towards its floor."""
    plan = plan_for(request)

    def advance(position, last, stage):
        history = histories.setdefault(position, History(by_loss=True))
        while len(history.epochs) < last and history.waited < plan[position].settings.patience:
            history.add(Epoch(0, floors[position] + 9 / (9 + len(history.epochs)), 0, 0), {})
        return SimpleNamespace(history=history)

    _search.search(SimpleNamespace(request=request, candidates=plan), advance)
    return plan, [len(histories[position].epochs) for position in range(len(plan))]


def test_more_effort_and_a_smaller_graph_get_more_candidates():
    quick, normal, thorough = (len(plan_for(request_for(5000, effort))) for effort in EFFORT)
    assert 1 < quick < normal < thorough
    counts = [len(plan_for(request_for(nodes, "normal"))) for nodes in (5000, 10**5, 10**7)]
    assert counts[0] > counts[1] > counts[2] > 1


@settings(max_examples=5)
@given(st.integers(0, 10**6), st.sampled_from(["normal", "thorough"]))
def test_the_best_goes_furthest_within_the_budget_and_a_break_changes_nothing(seed, effort):
    draws, request, histories = random.Random(seed), request_for(10_000, effort), {}
    floors = [number / 10 for number in draws.sample(range(30), 30)]
    plan, epochs = searched(request, floors, histories)
    spent = sum(count * work_of(request, each) for count, each in zip(epochs, plan, strict=True))
    assert spent <= 1.1 * EFFORT[effort].budget
    networks = sorted((p for p in range(len(plan)) if epochs[p] > 1), key=floors.__getitem__)
    assert epochs[networks[0]] >= 200 and min(epochs[p] for p in networks) <= 50
    # What it finds done already, it treats as if it were doing it.
    kept = {p: history for p, history in histories.items() if draws.random() < 0.5}
    assert searched(request, floors, kept)[1] == epochs


def test_a_label_far_away_needs_and_gets_a_deep_model():
    x = torch.randn(600, 1, generator=torch.Generator().manual_seed(0))
    nodes = torch.arange(600)
    data = block_model(600, 2)
    data.x, data.edge_index = x, torch.stack([nodes, (nodes + 1) % 600])
    data.y = (x[:, 0].roll(4) > 0).long()
    result = train(data, hidden=16, epochs=90, dropout=0.0, structure=False)
    assert result.test_accuracy > 0.8 and result.classifier.settings["layers"] >= 4


def test_averaged_models_are_saved_together_and_repeated_by_later_runs(tmp_path):
    data = block_model(400, 4, homophily=0.6, num_features=8)
    result = train(data, epochs=20, hidden=16, runs=2)
    members = result.classifier.members
    assert len(members) > 1 and members[0] == result.classifier.settings
    assert any(note.startswith("chose the average of") for note in result.notes)
    result.classifier.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(data), result.predictions.drop(columns="split"))
    assert loaded.members == members
    val = result.predictions.query("split == 'val'")
    assert result._best.val_score == pytest.approx((val.prediction == val.label).mean())


@pytest.mark.parametrize("options", [{}, {"batch_size": 50}])
def test_label_propagation_is_a_model_that_follows_its_graph(options, tmp_path):
    data = block_model(300, 3, homophily=0.85, num_features=0)
    result = train(data, "label_propagation", **options)
    assert 0.9 < result.test_accuracy == pytest.approx(result.baselines["label_propagation"])
    result.classifier.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(data), result.predictions.drop(columns="split"))
    friends = (data.y == 2).nonzero()[:4, 0]
    new = torch.stack([friends, torch.full((4,), 300)])
    data.edge_index = torch.cat([data.edge_index, new, new.flip(0)], dim=1)
    data.num_nodes, data.node_ids, data.y = 301, [*data.node_ids, "new"], None
    assert loaded.predict(data).prediction.iloc[-1] == "2"
    with pytest.raises(TrainingError, match="this is another"):
        loaded.predict(block_model(300, 3, num_features=0, seed=1))


def test_a_convolution_or_a_norm_narrows_the_search_to_residual_models(blocks):
    members = train(blocks, conv="gat", norm="layer", epochs=3, hidden=8).classifier.members
    assert {(m["model"], m["conv"], m["norm"]) for m in members} == {("residual", "gat", "layer")}


def test_progress_names_the_round_and_the_candidate(blocks, capsys):
    train(blocks, effort="quick", epochs=6, progress=True)
    shown = capsys.readouterr().err
    assert "run 1/1, round 1/2, 2/3, sage" in shown and re.search("round 2/2, 1/1, [a-z]", shown)


def test_a_candidate_that_diverges_is_dropped_unless_all_do(blocks, monkeypatch):
    def nothing_finite(self, conv, batch):
        return self.input(batch.x)[:, :8] * torch.nan

    monkeypatch.setattr(_networks.SAGE, "first_layer", nothing_finite)
    result = train(blocks, effort="quick", epochs=20, hidden=8)
    assert result.test_accuracy > 0.8 and result.classifier.settings["model"] != "sage"
    blocks.x = 3e38 * blocks.x.sign()
    with pytest.raises(TrainingError, match="the loss is not finite in epoch 1"):
        train(blocks, effort="quick", epochs=20, hidden=8)


def test_a_large_graph_without_features_keeps_its_structure(monkeypatch):
    monkeypatch.setattr(_plan, "_MOST_NODES", 100)
    data = block_model(300, 3, homophily=0.9, num_features=0)
    data.edge_attr = torch.randn(data.num_edges, 1)
    assert train(data, epochs=15, hidden=8, layers=2).test_accuracy > 0.9
