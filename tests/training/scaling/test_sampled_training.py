"""Training on samples, and evaluation layer by layer, against the whole graph."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from training.scaling import jobs

from gnnreduce import layers
from gnnreduce._sampling.incoming import Incoming
from gnnreduce.datasets import load, store
from gnnreduce.training import Classifier, Layerwise, TrainingError, _inputs, _structure, train
from gnnreduce.training._blocks import layerwise
from gnnreduce.training._blocks.running import run_on_blocks
from gnnreduce.training._settings import MODELS


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(layerwise, "EDGES_PER_BLOCK", 900)
    monkeypatch.setattr(_inputs, "_ROWS_AT_ONCE", 100)


@pytest.mark.parametrize("name", jobs.LAYERS)
def test_layer_by_layer_gives_pyg_s_output(name, multigraph, monkeypatch):
    monkeypatch.setattr(layerwise, "EDGES_PER_BLOCK", 50)
    theirs, ours = jobs.TwoLayers(name, pyg).eval(), jobs.TwoLayers(name, layers).eval()
    ours.load_state_dict(theirs.state_dict())
    whole = Layerwise(multigraph)
    assert len(whole.graph.runs) == 8
    for _ in range(2):  # Nothing may be left over from other weights.
        multigraph.edge_weight = torch.rand_like(multigraph.edge_weight)
        values = multigraph[ours.takes] if ours.takes else None
        expected = theirs(multigraph.x, multigraph.edge_index, values)
        torch.testing.assert_close(whole.run(ours, multigraph.x, whole.graph, values), expected)
    torch.testing.assert_close(ours(multigraph.x, multigraph.edge_index, values), expected)


def test_a_layer_of_pyg_runs_if_it_takes_a_pair_and_is_refused_if_not(multigraph):
    whole, x, layer = Layerwise(multigraph), multigraph.x.float(), pyg.SAGEConv(6, 2)
    torch.testing.assert_close(whole.run(layer, x, whole.graph), layer(x, multigraph.edge_index))
    with pytest.raises(TrainingError, match="GCNConv cannot run on a part of a graph"):
        whole.run(pyg.GCNConv(6, 2), x, whole.graph)


class ByDistance(pyg.MessagePassing):
    def forward(self, x: tuple[torch.Tensor, torch.Tensor], edge_index, pos):
        return self.propagate(edge_index, x=x, length=(pos[edge_index[0]] - pos[edge_index[1]]))

    def message(self, x_j, length):
        return x_j * length


def test_a_tensor_that_would_not_follow_the_blocks_is_refused(multigraph):
    whole, x, pos = Layerwise(multigraph), multigraph.x.float(), torch.randn(60, 1)
    with pytest.raises(TrainingError, match="its argument pos would not be renumbered"):
        whole.run(ByDistance(), x, whole.graph, pos)
    with pytest.raises(TrainingError, match="its argument pos would not be renumbered"):
        whole.run(pyg.PointNetConv(), x, (pos, pos), whole.graph)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "pna"])
@pytest.mark.parametrize("rows", [59, 61])
def test_features_of_another_graph_are_refused(name, rows, multigraph):
    whole = Layerwise(multigraph)
    with pytest.raises(TrainingError, match=f"x has {rows} rows; expected 60"):
        whole.run(jobs.LAYERS[name][0](layers), torch.ones(rows, 6), whole.graph)


def test_edge_values_of_another_graph_are_refused(multigraph):
    whole = Layerwise(multigraph)
    with pytest.raises(TrainingError, match="edge_attr has 301 rows; expected 300"):
        whole.run(jobs.LAYERS["gat"][0](layers), torch.ones(60, 6), whole.graph, torch.ones(301, 3))


@pytest.mark.parametrize("model", [name for name in MODELS if name not in ("gin", "pna")])
@pytest.mark.parametrize("kind", ["blocks", "words"])
def test_one_batch_with_every_neighbour_is_full_graph_training(model, kind, request):
    data = request.getfixturevalue(kind)
    options = {"epochs": 3, "hidden": 8, "layers": 2, "dropout": 0.0, "lr": 1e-3}
    options["norm"] = "layer" if model == "residual" else None  # A batch's statistics differ.
    options["weighted"] = kind == "blocks" and model in ("gcn", "appnp")
    sampled = train(data, model, batch_size=240, fanout=[-1, -1], **options)
    expected = jobs.outcome(train(data, model, **options))
    torch.testing.assert_close(jobs.outcome(sampled), expected, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("name", ["gcn", "sage", "graph conv"])
def test_a_sampled_layer_is_right_on_average(name, multigraph):
    layer, x = jobs.LAYERS[name][0](layers).double(), multigraph.x
    incoming = Incoming(multigraph.edge_index, 60)
    whole, draws = Layerwise(multigraph).graph, []
    for seed in range(300):
        sample = incoming.sample(torch.arange(20), [2], seed=seed)
        hops = layerwise.Hops(sample, whole, 1)
        draws.append(run_on_blocks(layer, (x[sample.nodes], hops), {}).detach())
    draws = torch.stack(draws)
    error = draws.mean(0) - layer(x, multigraph.edge_index)[:20]
    assert (
        draws.std(0).mean() > 0.05 and (error.abs() <= 4.5 * draws.std(0) / 300**0.5 + 1e-9).all()
    )


@pytest.mark.parametrize("model", [name for name in MODELS if name != "mlp"])
def test_every_model_learns_from_samples_and_is_scored_on_the_whole_graph(model, blocks, tmp_path):
    result = train(blocks, model, batch_size=48, fanout=[4, 4], epochs=10, hidden=32)
    assert result.test_accuracy > 0.8
    result.classifier.save(tmp_path / "model")
    loaded, predictions = (
        Classifier.load(tmp_path / "model"),
        result.predictions.drop(columns="split"),
    )
    assert loaded.settings["fanout"] == (4, 4)
    pd.testing.assert_frame_equal(loaded.predict(blocks), predictions)
    at_once = replace(loaded, _settings=replace(loaded._settings, fanout=None))
    pd.testing.assert_frame_equal(at_once.predict(blocks), predictions, atol=2e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8, torch.float64])
@pytest.mark.parametrize("options", [{}, {"batch_size": 50}, {"structure": True}], ids=str)
def test_a_stored_graph_trains_as_it_does_in_memory(dtype, options, blocks, tmp_path):
    order = blocks.edge_index[1].argsort(stable=True)
    blocks.edge_index, blocks.x = blocks.edge_index[:, order], (4 * blocks.x).to(dtype)
    store(blocks, tmp_path)
    mapped, in_memory = (train(d, "sage", epochs=2, **options) for d in (load(tmp_path), blocks))
    torch.testing.assert_close(jobs.outcome(mapped), jobs.outcome(in_memory), rtol=1e-4, atol=2e-4)
    predictions = mapped.classifier.predict(load(tmp_path))
    pd.testing.assert_frame_equal(
        predictions, in_memory.predictions.drop(columns="split"), atol=2e-4
    )


@pytest.mark.parametrize(
    ("name", "value", "message"), [("x", torch.nan, "NaN"), ("edge_index", 240, "runs from")]
)
def test_a_mapped_tensor_that_was_written_to_is_checked_again(
    name, value, message, blocks, tmp_path
):
    store(blocks, tmp_path)
    data = load(tmp_path)
    data[name][0, 0] = value
    with pytest.raises(TrainingError, match=message):
        train(data, "gcn", batch_size=8)


@pytest.mark.parametrize(
    ("options", "depth", "fanout"),
    [
        ({}, 2, (15, 10)),
        ({"model": "appnp"}, 2, (15, 10)),
        ({"layers": 1}, 1, (15,)),
        ({"layers": 4}, 4, (15, 10, 5)),
        ({"fanout": [3, 2, 1]}, 3, (3, 2, 1)),
        ({"model": "gcn2", "fanout": [3], "layers": 3}, 3, (3,)),
    ],
)
def test_the_depth_and_the_hops_follow_each_other(options, depth, fanout, blocks):
    settings = train(
        blocks, batch_size=100, epochs=1, **{"model": "gcn", **options}
    ).classifier.settings
    assert (settings["layers"], settings["fanout"]) == (depth, fanout)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanout": [5], "batch_size": None}, "--fanout needs --batch-size"),
        ({"fanout": [5, 5, 5], "layers": 2}, "fanout has 3 hops, but layers is 2"),
        ({"batch_size": 0}, "batch_size must be an integer, 1 or more"),
        ({"layers": 0}, "layers must be an integer"),
        *(({"fanout": bad}, "fanout must list") for bad in ([], [0], [-2], [1.5], 5, "15,10")),
    ],
)
def test_a_wrong_option_is_named(options, message, blocks):
    with pytest.raises(TrainingError, match=message):
        train(blocks, **{"batch_size": 8, **options})


def test_a_collection_is_not_sampled():
    graphs = [Data(edge_index=torch.zeros(2, 1).long(), num_nodes=1)]
    with pytest.raises(TrainingError, match="--fanout applies to one graph"):
        train(graphs, batch_size=8, fanout=[2])


def test_a_run_resumes_only_on_the_eigenvectors_that_it_began_with(blocks, tmp_path, monkeypatch):
    options = {"model": "gcn", "epochs": 2, "structure": True, "resume": tmp_path / "state.pt"}
    first, exact = train(blocks, **options), _structure.spectral_coordinates
    monkeypatch.setattr(_structure, "spectral_coordinates", lambda *given: exact(*given) + 1e-4)
    assert train(blocks, **options).val_accuracy == first.val_accuracy

    def turned_over(*given):
        coordinates = exact(*given)
        coordinates[:, 3] *= -1
        return coordinates

    monkeypatch.setattr(_structure, "spectral_coordinates", turned_over)
    with pytest.raises(TrainingError, match="with other features of the structure"):
        train(blocks, **options)
