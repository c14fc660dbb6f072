"""Trains the models that need torch_sparse, and uses its loaders. It imports only that and PyG."""

import sys
import tempfile
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
import torch_geometric.transforms as T
import torch_sparse
from torch import Tensor
from torch.testing import assert_close
from torch_geometric import EdgeIndex, loader
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.utils import stochastic_blockmodel_graph, subgraph
from torch_sparse import SparseTensor
from torch_sparse.matmul import spmm_max
from torch_sparse.tensor import SparseTensor as SameClass
from torch_sparse.tensor import from_scipy

NODES = 120


def fit(model, loss, steps=30):
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-3:]) < 0.8 * sum(losses[:3]), [each.item() for each in losses]


def communities():
    edges = stochastic_blockmodel_graph([NODES // 3] * 3, torch.eye(3) * 0.2 + 0.01)
    y = torch.arange(NODES) // (NODES // 3)
    x = torch.randn(NODES, 8) + F.one_hot(y, 8)
    return Data(x=x, y=y, edge_index=edges, node_id=torch.arange(NODES))


def is_induced(data, nodes, edge_index):
    expected = subgraph(nodes, data.edge_index, num_nodes=NODES)[0]
    return sorted(nodes[edge_index].T.tolist()) == sorted(expected.T.tolist())


def full_batch():
    data = T.ToSparseTensor()(original := communities()).to("cpu")
    data.adj_t = data.adj_t.to_symmetric()
    assert isinstance(data.adj_t, SameClass) and "adj_t=[120, 120, nnz=" in repr(data)
    assert from_scipy(data.adj_t.to_scipy("csr"), has_value=False) == data.adj_t
    for model in gnn.GCN(8, 16, 2, 3, cached=True), gnn.GraphSAGE(8, 16, 2, 3):
        fit(model, lambda model=model: F.cross_entropy(model(data.x, data.adj_t), data.y))
    assert_close(model(data.x, data.adj_t), model(data.x, original.edge_index))


def link_predictor():
    data = T.ToSparseTensor()(communities())
    adj_t = data.adj_t.set_diag()
    scale = adj_t.sum(dim=1).to(torch.float).pow(-0.5)
    adj_t = scale.view(-1, 1) * adj_t * scale.view(1, -1)
    model, (row, col, _) = gnn.GCN(8, 32, 2, normalize=False), data.adj_t.coo()
    assert_close(adj_t.to_dense(), gnn.conv.gcn_conv.gcn_norm(data.adj_t).to_dense())

    def loss():
        h, other = model(data.x, adj_t), torch.randint(NODES, row.shape)
        return -F.logsigmoid((h[row] * (h[col] - h[other])).sum(1)).mean()

    fit(model, loss)
    common = (data.adj_t[row].fill_value(1.0) * data.adj_t[col].fill_value(1.0)).sum(1)
    assert_close(common, (data.adj_t @ data.adj_t.fill_value(1.0)).to_dense()[row, col])


def dimenet():
    z, pos, batch = torch.randint(1, 5, (24,)), torch.randn(24, 3), torch.arange(24) // 6
    model = gnn.DimeNet(8, 1, 1, 2, 2, 3, num_before_skip=0, num_after_skip=0, num_output_layers=1)
    fit(model, lambda: F.mse_loss(model(z, pos, batch), torch.arange(4.0)[:, None]), 15)


def pan():
    data = communities()
    conv, pool, head = gnn.PANConv(8, 16, 2), gnn.PANPooling(16), torch.nn.Linear(16, 3)

    def loss():
        x, _, _, _, kept, _ = pool(*conv(data.x, data.edge_index))
        return F.cross_entropy(head(x), data.y[kept])

    fit(torch.nn.ModuleList([conv, pool, head]), loss)
    assert conv.weight.grad.abs().sum() > 0


def correct_and_smooth():
    data, is_known = T.ToSparseTensor()(original := communities()), torch.arange(NODES) % 2 == 0
    post, results = gnn.CorrectAndSmooth(10, 0.8, 10, 0.8, autoscale=False), []
    for graph in data.adj_t, original.edge_index:
        known = data.y[is_known], is_known, graph
        results.append(post.smooth(post.correct(data.x[:, :3].softmax(1), *known), *known))
    assert_close(*results)
    assert (results[0].argmax(1) == data.y).float().mean() > 0.9


def graphsaint():
    data, options = communities(), {"num_steps": 3, "sample_coverage": 2, "log": False}
    for batches in (
        loader.GraphSAINTNodeSampler(data, 30, **options),
        loader.GraphSAINTEdgeSampler(data, 4, **options),
        loader.GraphSAINTRandomWalkSampler(data, 10, 2, num_workers=1, **options),
    ):
        for batch in batches:
            assert is_induced(data, batch.node_id, batch.edge_index)
            assert len(batch.edge_norm) == batch.num_edges > 0


def shadow():
    data = communities()
    for batch in loader.ShaDowKHopSampler(data, 2, 3, torch.arange(8), batch_size=4):
        assert batch.node_id[batch.root_n_id].diff().tolist() == [1, 1, 1]
        first = int(batch.ptr[1])
        own = batch.edge_index[:, batch.edge_index[0] < first]
        assert is_induced(data, batch.node_id[:first], own)


def two_kinds():
    data = HeteroData()
    data["paper"].x, data["author"].x = torch.randn(50, 4), torch.randn(80, 4)
    ends = [torch.randint(80, (300,)), torch.randint(50, (300,))]
    data["author", "writes", "paper"].edge_index = torch.stack(ends)
    return T.ToUndirected()(data)


def hgt_and_induced():
    data, options = two_kinds(), {"input_nodes": "paper", "batch_size": 10}
    for batches in (
        loader.HGTLoader(data, [7, 7], **options),
        loader.NeighborLoader(data, [2, 2], subgraph_type="induced", **options),
    ):
        batch = next(iter(batches))
        for (source, _, target), store in batch.edge_items():
            rows, whole = (batch[source].n_id, batch[target].n_id), data[source, target].edge_index
            found = torch.stack([rows[0][store.edge_index[0]], rows[1][store.edge_index[1]]])
            is_inside = torch.isin(whole[0], rows[0]) & torch.isin(whole[1], rows[1])
            assert (
                torch.equal(found, whole[:, store.e_id]) and found.shape[1] == is_inside.sum() > 0
            )
    data = communities()
    batch = next(iter(loader.NeighborLoader(data, [3, 2], batch_size=4, subgraph_type="induced")))
    assert is_induced(data, batch.n_id, batch.edge_index)


def loaders_on_adj_t():
    data = T.ToSparseTensor()(original := communities())
    dense = data.adj_t.to_dense()
    batch = next(iter(loader.NeighborLoader(data, [3, 2], batch_size=4, num_workers=1)))
    row, col, _ = batch.adj_t.coo()
    assert len(row) > 12 and dense[batch.n_id[row], batch.n_id[col]].all()
    old = loader.NeighborSampler(original.edge_index, [3, 2], batch_size=4)
    _, nodes, (outer, _) = next(iter(old))
    assert torch.equal(nodes[outer.edge_index], original.edge_index[:, outer.e_id])
    assert len(loader.ClusterData(original, 3, log=False)[0].y.unique()) == 1


def spawned_workers():
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "batch_size": 2}
    graphs = [T.ToSparseTensor()(communities()) for _ in range(2)]
    (batch,) = loader.DataLoader(graphs, **options)
    assert batch[1].adj_t == graphs[1].adj_t


def processed_files():
    graphs = [T.ToSparseTensor()(communities()) for _ in range(3)]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("error", "Weights only")
        InMemoryDataset.save(graphs, path := f"{folder}/data.pt")
        (dataset := InMemoryDataset()).load(path)
        assert b"gnnreduce" not in Path(path).read_bytes()
    assert dataset[2].adj_t == graphs[2].adj_t
    assert Batch.from_data_list(graphs).adj_t.sizes() == [3 * NODES] * 2
    theirs = torch.load(Path(__file__).with_name("torch_sparse_0.6.18.pt"))
    assert theirs.t().to_dense().tolist() == [[0, 2], [1, 0], [0, 3]]


def edge_index_products():
    data = communities()
    edges = EdgeIndex(data.edge_index, sparse_size=(NODES, NODES)).sort_by("row")[0]
    value = torch.rand(edges.shape[1], requires_grad=True)
    adj = SparseTensor.from_edge_index(edges, value, (NODES, NODES))
    for reduce in "sum", "mean", "min", "max":
        assert_close(edges.matmul(data.x, value, reduce=reduce), adj.matmul(data.x, reduce))
    assert_close(spmm_max(adj, data.x)[0], adj.matmul(data.x, "max"))


def every_function(a: SparseTensor, x: Tensor) -> list[Tensor]:
    ids = torch.arange(3)
    b = torch_sparse.add(torch_sparse.mul(a, x[:, :1]), torch_sparse.t(a).fill_value(2.0))
    b = torch_sparse.matmul(torch_sparse.remove_diag(b), torch_sparse.fill_diag(b, 1.0))
    b = torch_sparse.cat([torch_sparse.index_select(b, 0, ids), torch_sparse.narrow(b, 0, 2, 2)], 0)
    c = SparseTensor.from_edge_index(torch.stack([ids, ids]).flip(1)).to_symmetric()
    c = torch_sparse.cat([c, torch_sparse.saint_subgraph(a, ids)[0]], (0, 1)).coalesce()
    drawn = torch_sparse.sample_adj(a, ids, -1)[1] + torch_sparse.sample(a, 2).size(1)
    return [torch_sparse.matmul(b, x, "max"), torch_sparse.sum(b, 0), c.to_dense(), drawn]


def scripted():
    data = T.ToSparseTensor()(communities())
    assert_close(
        torch.jit.script(every_function)(data.adj_t, data.x), every_function(data.adj_t, data.x)
    )
    assert torch.jit.script(torch_sparse.set_diag)(data.adj_t) == data.adj_t.set_diag()
    for model in gnn.GCN(8, 4, 1), gnn.AGNNConv(), gnn.GraphSAGE(8, 4, 1):
        script = torch.jit.script(model)
        assert_close(script(data.x, data.adj_t), model(data.x, data.adj_t))
    with tempfile.TemporaryDirectory() as folder:
        torch.jit.script(every_function).save(path := f"{folder}/function.pt")
        assert_close(torch.jit.load(path)(data.adj_t, data.x), every_function(data.adj_t, data.x))


def compiled():
    data = T.ToSparseTensor()(communities())
    for conv in gnn.GCNConv(8, 4), gnn.SAGEConv(8, 4):
        assert_close(
            torch.compile(conv, backend="aot_eager")(data.x, data.adj_t), conv(data.x, data.adj_t)
        )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        globals()[name]()
        print(name)
