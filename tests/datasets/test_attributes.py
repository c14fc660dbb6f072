"""What a batch and a stored graph make of attributes whose shape does not say what they are."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from gnnreduce import Graph
from gnnreduce.datasets import DatasetError, NeighborLoader, load, store

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
RING = torch.tensor([[0, 1, 2], [1, 2, 0]])
TENS = torch.tensor([10, 20, 30])


def batch_of(data, fanout, seeds, **options):
    loader = NeighborLoader(data, fanout, input_nodes=seeds, batch_size=len(seeds), **options)
    return next(iter(loader))


@pytest.mark.parametrize("name", ["weight", "time", "knowledge"])
@pytest.mark.parametrize("values", [TENS, TENS.numpy(), TENS.tolist()], ids=type)
def test_with_as_many_nodes_as_edges_a_name_must_decide(name, values, tmp_path):
    data = Data(edge_index=RING, num_nodes=3, **{name: values})
    message = f"data.{name} is ambiguous.*node_{name} or edge_{name}"
    with pytest.raises(DatasetError, match=message):
        NeighborLoader(data, [1])
    if isinstance(values, torch.Tensor):
        with pytest.raises(DatasetError, match=message):
            store(data, tmp_path)


def test_with_as_many_nodes_as_edges_a_name_does_decide(tmp_path):
    data = Data(torch.eye(3), RING, y=TENS, node_weight=TENS, edge_weight=TENS, myEdges=TENS)
    store(data, tmp_path)
    assert load(tmp_path).edge_weight.tolist() == [30, 10, 20]
    for graph in data, load(tmp_path):
        graph.edge_names = graph.edge_weight.tolist()
        batch = batch_of(graph, [1], [2])
        assert batch.edge_weight.tolist() == batch.myEdges.tolist() == batch.edge_names == [20]
        assert batch.node_weight.tolist() == batch.y.tolist() == [30, 20]
        assert batch.x.tolist() == [[0, 0, 1], [0, 1, 0]]


FORMS = {
    "dense": lambda matrix: matrix,
    "numpy": torch.Tensor.numpy,
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
    "scipy": lambda matrix: sp.csr_array(matrix.numpy()),
}


def dense(matrix):
    return torch.as_tensor(matrix.toarray() if sp.issparse(matrix) else matrix).to_dense()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_neighbour_mean_by_adj_t(form):
    adj_t = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    data = Data(torch.tensor([[1.0], [10], [100]]), RING[:, :2], adj_t=form(adj_t))
    batch = batch_of(data, [1, 1], [2])
    assert (dense(batch.adj_t) @ batch.x).flatten().tolist() == [10, 1, 0]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_an_adjacency_matrix_holds_the_drawn_edges_and_any_other_all_pairs(form, is_symmetric):
    has_edge = torch.rand(30, 30) < 0.3
    has_edge = has_edge | has_edge.T if is_symmetric else has_edge
    weights = (torch.rand(30, 30) + 1) * (has_edge | torch.eye(30).bool())
    data = Data(edge_index=has_edge.nonzero().T, num_nodes=30)
    data.adj, data.adj_t = form(weights), form(weights.T.contiguous())
    data.adj_two_hops, data.laplacian = form(weights @ weights), weights.to_sparse()
    batch = batch_of(data, [3, 2], [4, 9], replace=True)
    between = weights[batch.n_id][:, batch.n_id]
    kept = torch.diag(~has_edge.diagonal()[batch.n_id])
    kept[tuple(batch.edge_index)] = True
    assert type(batch.adj) is type(data.adj)
    assert getattr(batch.adj, "layout", None) == getattr(data.adj, "layout", None)
    assert torch.equal(dense(batch.adj), between * kept)
    assert torch.equal(dense(batch.adj_t), (between * kept).T)
    assert torch.equal(dense(batch.laplacian), between)
    assert torch.equal(dense(batch.adj_two_hops), (weights @ weights)[batch.n_id][:, batch.n_id])


def test_a_graph_is_renumbered_and_a_second_list_of_edges_stays_with_its_values():
    data = Data(edge_index=RING, num_nodes=4, graph=Graph(RING, 4), rev_edge_index=RING.flip(0))
    data.rev_edge_attr = RING[0] * 10
    batch = batch_of(data, [1], [2])
    assert batch.n_id.tolist() == [2, 1]
    assert batch.graph.edge_index.tolist() == [[1], [0]] and batch.graph.num_nodes == 2
    assert (batch.rev_edge_index.tolist(), batch.rev_edge_attr.tolist()) == ([[2], [1]], [10])


def test_a_dense_square_needs_a_name_that_says_what_its_columns_are(tmp_path):
    data = Data(edge_index=RING, num_nodes=4, distance=torch.rand(4, 4))
    message = "data.distance is ambiguous.*node_distance if.*adj_distance if"
    with pytest.raises(DatasetError, match=message):
        NeighborLoader(data, [1])
    with pytest.raises(DatasetError, match=message):
        store(data, tmp_path, parts=2)
    store(data, tmp_path)
    assert torch.equal(load(tmp_path).distance, data.distance)


def test_store_renumbers_both_sides_of_a_dense_matrix_and_names_a_sparse_one(tmp_path, caplog):
    ends = torch.arange(20)
    matrix, edge_index = torch.rand(20, 20), torch.stack([ends, (ends + 2) % 20]).repeat(1, 2)
    data = Data(edge_index=edge_index, num_nodes=20, adj=matrix, node_table=matrix)
    store(data.update({"adj_t": matrix.to_sparse(), "ppr": matrix.to_sparse()}), tmp_path, parts=2)
    mapped = load(tmp_path)
    was = np.array(mapped.node_ids, int)
    assert was.tolist() != ends.tolist() and "adj_t, ppr; only" in caplog.text
    assert torch.equal(mapped.adj, matrix[was][:, was])
    assert torch.equal(mapped.node_table, matrix[was])


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
@pytest.mark.parametrize("options", [{"replace": True}, {"disjoint": True}, {"time_attr": "time"}])
def test_an_adj_t_that_is_the_only_graph_has_every_drawn_edge(form, options):
    torch.manual_seed(0)
    weights = torch.rand(12, 12) * (torch.rand(12, 12) < 0.3)
    data = Data(torch.randn(12, 3), adj_t=form(weights), time=torch.arange(12))
    batch = batch_of(data, [6, 6], [9, 10, 11], seed=0, **options)
    expected = torch.zeros(batch.num_nodes, batch.num_nodes)
    for source, target in batch.edge_index.T:
        expected[target, source] += weights[batch.n_id[target], batch.n_id[source]]
    assert expected.any() and type(batch.adj_t) is type(data.adj_t)
    torch.testing.assert_close(batch.adj_t.to_dense(), expected)


def test_an_adj_t_from_numpy_needs_an_edge_index():
    with pytest.raises(TypeError, match="adj_t is a ndarray; expected a SparseTensor"):
        NeighborLoader(Data(adj_t=np.eye(3), num_nodes=3), [1])
