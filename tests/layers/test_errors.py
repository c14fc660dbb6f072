"""A mistake gets an error that names the argument."""

import pytest
import torch
from layers.cases import BASIC, DEGREES, NODES, awkward_edges, mlp
from torch_geometric.data import Data

from gnnreduce import Graph, layers

X, EDGES = torch.ones(4, 3), torch.tensor([[0, 1], [1, 2]])
TYPES = torch.tensor([0, 1])


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_bad_edges(case):
    layer = case.build(layers).double()
    (*features, edges), kwargs = case.inputs()
    for value in -1, NODES:
        for row in 0, 1:
            bad = edges.clone()
            bad[row, 5] = value
            with pytest.raises(IndexError, match=f"edge_index holds {value} at position 5"):
                layer(*features, bad, **kwargs)
    for bad, error, message in (
        (edges.double(), TypeError, "edge_index has dtype"),
        (edges.t(), ValueError, "edge_index has shape"),
        (edges.tolist(), TypeError, "edge_index is a list"),
        (Graph(edges, NODES + 1), ValueError, f"has {NODES} nodes.*expected {NODES + 1}"),
    ):
        with pytest.raises(error, match=message):
            layer(*features, bad, **kwargs)
    for name in kwargs:
        with pytest.raises(ValueError, match=f"{name} has 40 rows; expected 41"):
            layer(*features, awkward_edges(edges=41), **kwargs)


@pytest.mark.parametrize("case", BASIC[:14], ids=str)
def test_features_that_are_not_a_tensor(case):
    (x, *rest), kwargs = case.inputs()
    with pytest.raises(TypeError, match="x is a ndarray"):
        case.build(layers).double()(x.detach().numpy(), *rest, **kwargs)


class Incomplete(layers.MessagePassing):
    def message(self, x_j, scale):
        return (x_j * scale)[1:]


def pna(**options):
    return layers.PNAConv(3, 2, ["sum"], options.pop("scalers", ["identity"]), DEGREES, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: layers.GCNConv(5, 2)(X, EDGES), ValueError, "x has width 3; expected 5"),
        (lambda: layers.SAGEConv(5, 2)(X, EDGES), ValueError, "x has width 3; expected 5"),
        (lambda: layers.GATConv(5, 2)(X, EDGES), ValueError, "x has width 3; expected 5"),
        (lambda: layers.GCNConv(3, 2)((X, X), EDGES), ValueError, "not support bipartite"),
        (lambda: layers.GCNConv(3, 2)(X[0], EDGES), ValueError, "nodes along dim -2"),
        (lambda: layers.GCNConv(3, 2)(X, EDGES, X[:2]), ValueError, "one number for each edge"),
        (lambda: layers.GCNConv(3, 2)(X, Graph(EDGES, (4, 3))), ValueError, "4 sources to 3"),
        (lambda: layers.GCN2Conv(3, 0.1)(X, X[:2], EDGES), ValueError, "x_0 has 2 rows"),
        (lambda: layers.SAGEConv(3, 2)(X, EDGES, (4, 9)), ValueError, "x has 4 nodes.*expected 9"),
        (lambda: layers.SAGEConv(3, 2)(X, EDGES, 4), ValueError, "size is 4"),
        (lambda: layers.SAGEConv(3, 2)((None, X), EDGES), TypeError, "None for the sources"),
        (lambda: layers.GATConv(3, 2)(X[None], EDGES), ValueError, "x has shape"),
        (lambda: layers.GATv2Conv(3, 2)((X, None), EDGES), TypeError, "x holds None"),
        (lambda: layers.GATv2Conv(3, 2)(X, EDGES, X[:2]), ValueError, "without edge_dim"),
        (lambda: layers.TransformerConv(3, 2, edge_dim=1)(X, EDGES), ValueError, "edge_attr is"),
        (lambda: layers.GINEConv(mlp(3))(X, EDGES), TypeError, "edge_attr is a NoneType"),
        (lambda: pna()(X, EDGES, X[:2]), ValueError, "without edge_dim"),
        (lambda: pna(scalers=["big"])(X, EDGES), ValueError, "scaler is 'big'"),
        (lambda: layers.RGCNConv(3, 2, 1)(X, EDGES, TYPES), IndexError, "edge_type holds 1"),
        (lambda: layers.RGCNConv(3, 2, 2)(X, EDGES), TypeError, "edge_type is a NoneType"),
        (lambda: layers.MessagePassing(chunk_size=0), ValueError, "chunk_size is 0"),
        (lambda: layers.MessagePassing(None).propagate(EDGES, x=X), ValueError, "aggr is None"),
        (lambda: Incomplete().propagate(EDGES, x=X), TypeError, "message takes scale"),
        (lambda: Incomplete().propagate(EDGES, x=X, scale=1), ValueError, "expected 2 rows"),
        (lambda: layers.global_add_pool(X, TYPES), ValueError, r"batch has shape \(2,\)"),
        (lambda: layers.global_add_pool(X[:2], TYPES, 1), IndexError, "batch holds 1"),
        (lambda: layers.Set2Set(2, 1)(X), ValueError, r"expected \(entries, 2\)"),
        (lambda: layers.TopKPooling(2)(X, EDGES), ValueError, r"expected \(nodes, 2\)"),
        (lambda: layers.TopKPooling(3)(X, EDGES + 2), IndexError, "edge_index holds 4"),
        (lambda: layers.max_pool(TYPES, Data(X)), ValueError, "x has 4 rows; expected 2"),
        (
            lambda: layers.GINConv(mlp(3), flow="target_to_source")(X, torch.eye(4).to_sparse()),
            ValueError,
            "the transposed matrix",
        ),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
