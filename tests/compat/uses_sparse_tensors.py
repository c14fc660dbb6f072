"""Our layers, `accelerate`, the loader and `train` on a SparseTensor, which PyG must find first."""

import copy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import torch
import torch_geometric.transforms as T
from torch_geometric import nn as pyg
from torch_sparse import SparseTensor

import gnnreduce
from gnnreduce import datasets, training

sys.path.append(str(Path(__file__).parents[1]))
from layers.cases import CASES, NODES, assert_same, outcome


def _outcome(layer, args, kwargs, value):
    def call(value, *args, **kwargs):
        out = layer(*args[:-1], args[-1].set_value(value, "coo"), **kwargs)
        if isinstance(out, tuple):  # Repeated edges have equal weights, in any order.
            return out[0], *out[1].coo()
        return out

    return outcome(layer, (value, *args), kwargs, call)


def every_layer():
    torch.set_default_dtype(torch.float64)
    warnings.simplefilter("ignore")
    compared = 0
    for case in (each for each in CASES if "flow" not in each.options):
        for has_values in False, True:
            ours, theirs = case.twins()
            (*args, edges), kwargs = case.inputs()
            sizes = NODES - 3 * (case.x in ("pair", "sources")), NODES
            value = (torch.rand(edges.shape[1]) + 0.1).requires_grad_() if has_values else None
            for name in case.takes.keys() & {"edge_attr", "edge_type"}:
                value = kwargs.pop(name) if has_values or name == "edge_type" else None
            args = *args, SparseTensor.from_edge_index(edges.flip(0), None, sizes)
            try:
                expected = _outcome(theirs, args, kwargs, value)
            except NotImplementedError:
                continue  # PyG's layer takes no edge features together with self-loops.
            with mock.patch.object(pyg.MessagePassing, "propagate", side_effect=AssertionError):
                try:
                    assert_same(_outcome(ours, args, kwargs, value), expected)
                except Exception as error:
                    raise AssertionError(f"{case}, values: {has_values}") from error
            compared += 1
    torch.set_default_dtype(torch.float32)
    assert compared > 200, compared


class Differences(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x, edge_weight=None)

    def message(self, x_i, x_j, edge_weight):
        return (x_j - x_i).tanh() * edge_weight[:, None]


def accelerated():
    x, edges = torch.randn(1000, 32), torch.randint(1000, (2, 40_000))
    adj_t = SparseTensor.from_edge_index(edges, torch.rand(40_000), (1000, 1000))
    for model in pyg.GCN(32, 32, 2), pyg.GAT(32, 32, 2), pyg.GraphSAGE(32, 32, 2), Differences():
        expected = model(x, adj_t)
        fast = gnnreduce.accelerate(copy.deepcopy(model))
        with mock.patch("torch_sparse.matmul", side_effect=AssertionError("PyG's code ran")):
            torch.testing.assert_close(fast(x, adj_t), expected, rtol=1e-4, atol=1e-4)

    def saved_bytes(layer):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.nbytes) or t, lambda t: t
        ):
            layer(x.requires_grad_(), adj_t)
        return sum(sizes)

    assert saved_bytes(fast) < saved_bytes(model) / 4


def loaded_and_trained():
    data = datasets.block_model(200)
    data.edge_weight = torch.rand(data.num_edges)
    sparse = T.ToSparseTensor()(data)
    assert isinstance(sparse.adj_t, SparseTensor) and sparse.edge_index is None
    batch = next(iter(datasets.NeighborLoader(sparse, [-1], batch_size=5)))
    torch.testing.assert_close((batch.adj_t @ batch.x)[:5], (sparse.adj_t @ sparse.x)[:5])
    for options in {"replace": True}, {"disjoint": True}:
        batch = next(iter(datasets.NeighborLoader(sparse, [20], batch_size=5, **options)))
        expected = gnnreduce.propagate(batch.x, batch.edge_index, edge_weight=batch.edge_weight)
        assert batch.adj_t.nnz() == batch.edge_index.shape[1]
        torch.testing.assert_close(batch.adj_t @ batch.x, expected)
    assert gnnreduce.Graph.from_pyg(sparse).num_edges == data.num_edges
    with tempfile.TemporaryDirectory() as folder:
        datasets.store(sparse, Path(folder, "graph"))
        assert (
            datasets.load(Path(folder, "graph")).edge_weight.sum().isclose(data.edge_weight.sum())
        )
    ours, plain = (training.train(each, "gcn", epochs=5, weighted=True) for each in (sparse, data))
    confidence = ours.predictions.confidence - plain.predictions.confidence
    assert confidence.abs().max() < 1e-4 and sparse.edge_index is None
    assert ours.classifier.predict(sparse).prediction.equals(ours.predictions.prediction)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        globals()[name]()
        print(name)
