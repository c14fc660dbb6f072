"""Trains the models that need pyg-lib, and uses its loaders. It imports only torch and PyG."""

import sys
import unittest
import warnings

import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import ClusterData, ClusterLoader, LinkNeighborLoader, NeighborLoader
from torch_geometric.utils import dropout_path, normalized_cut, stochastic_blockmodel_graph


def fit(model, loss, steps=40):
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    assert sum(losses[-3:]) < 0.7 * sum(losses[:3]), [each.item() for each in losses]


def shapes(transform=lambda data: data):
    """Balls and rods."""
    sides = torch.tensor([[1, 1, 1], [2, 0.2, 0.2]]) / 2
    clouds = [Data(pos=torch.randn(48, 3) * sides[i % 2], y=i % 2) for i in range(8)]
    return Batch.from_data_list([transform(cloud) for cloud in clouds])


def mlp(*widths):
    return gnn.MLP(list(widths), norm=None)


def classify(model, nodes, data):
    fit(model, lambda: F.cross_entropy(gnn.global_mean_pool(*nodes()), data.y))


def pointnet():
    data = shapes()
    convs = torch.nn.ModuleList(
        gnn.PointNetConv(f, add_self_loops=False) for f in (mlp(3, 16, 16), mlp(19, 16, 2))
    )

    def nodes():
        x, pos, batch = None, data.pos, data.batch
        for conv, r in zip(convs, (0.5, 1.0), strict=True):
            kept = gnn.fps(pos, batch, 0.5)
            edges = gnn.radius(pos, pos[kept], r, batch, batch[kept], 16).flip(0)
            x, pos, batch = conv((x, None), (pos, pos[kept]), edges), pos[kept], batch[kept]
        return gnn.knn_interpolate(x, pos, data.pos, batch, data.batch), data.batch

    classify(convs, nodes, data)


def dgcnn():
    data = shapes()
    convs = torch.nn.ModuleList(gnn.DynamicEdgeConv(f, 6) for f in (mlp(6, 16, 16), mlp(32, 16, 2)))
    classify(
        convs, lambda: (convs[1](convs[0](data.pos, data.batch), data.batch), data.batch), data
    )


def splines():
    polar = T.Cartesian(cat=False)
    data = shapes(T.Compose([T.KNNGraph(5, force_undirected=True), polar]))
    convs = torch.nn.ModuleList([gnn.SplineConv(1, 8, 3, 3), gnn.SplineConv(8, 2, 3, 3)])

    def nodes():
        fine = data.clone()
        fine.x = F.elu(convs[0](torch.ones(data.num_nodes, 1), data.edge_index, data.edge_attr))
        lengths = (data.pos[data.edge_index[0]] - data.pos[data.edge_index[1]]).norm(dim=1)
        clusters = gnn.graclus(data.edge_index, normalized_cut(data.edge_index, lengths))
        fine.edge_attr = None
        coarse = gnn.max_pool(clusters, fine, transform=polar)
        x = convs[1](coarse.x, coarse.edge_index, coarse.edge_attr)
        return gnn.max_pool_x(gnn.voxel_grid(coarse.pos, 1.0, coarse.batch), x, coarse.batch)

    classify(convs, nodes, data)


def communities():
    y = torch.arange(4).repeat_interleave(40)
    edge_index = stochastic_blockmodel_graph([40] * 4, torch.eye(4) * 0.2 + 0.003)
    return Data(x=torch.eye(4)[y] + torch.randn(160, 4), y=y, edge_index=edge_index)


def node2vec():
    data = communities()
    model = gnn.Node2Vec(data.edge_index, 16, 8, 4, 4, p=2, q=0.5, num_nodes=160)
    fit(model, lambda: model.loss(*next(iter(model.loader(batch_size=160)))), 80)
    edges, kept = dropout_path(data.edge_index)
    assert torch.equal(edges, data.edge_index[:, kept]) and 0 < kept.sum() < len(kept)


def on_batches(loader, rows=lambda batch: slice(None)):
    model = gnn.GraphSAGE(4, 16, 2, 4)

    def loss():
        batch = next(iter(loader))
        return F.cross_entropy(model(batch.x, batch.edge_index)[rows(batch)], batch.y[rows(batch)])

    fit(model, loss)


def cluster_gcn():
    parts = ClusterData(data := communities(), 4, log=False)
    assert sum(part.num_edges for part in parts) > 0.9 * data.num_edges
    on_batches(ClusterLoader(parts, batch_size=2, shuffle=True))


def sampled():
    loader = NeighborLoader(communities(), [5, 5], batch_size=64, shuffle=True)
    on_batches(loader, lambda batch: slice(batch.batch_size))


def check_batches(data, **options):
    """With both loaders, each edge is real, and none is later than its seed."""
    is_typed, times = isinstance(data, HeteroData), options.get("time_attr") and torch.arange(20)
    key = data.edge_types[0] if is_typed else None
    links = data[key].edge_index[:, :20] if is_typed else data.edge_index[:, :20]
    options |= {"num_neighbors": [3, 2], "batch_size": 20}
    seeds, pairs = (("a", links[0]), (key, links)) if is_typed else (links[0], links)
    for (batch,) in (
        NeighborLoader(data, input_nodes=seeds, input_time=times, **options),
        LinkNeighborLoader(data, edge_label_index=pairs, edge_label_time=times, **options),
    ):
        assert batch.num_edges > 20
        for whole, part in zip(data.edge_stores, batch.edge_stores, strict=True):
            ends = [batch[name] for name in part._key[::2]] if is_typed else [batch] * 2
            found = [end.n_id[rows] for end, rows in zip(ends, part.edge_index, strict=True)]
            assert torch.equal(torch.stack(found), whole.edge_index[:, part.e_id])
            if times is not None:
                groups = ends[0].batch[part.edge_index[0]]
                assert torch.equal(groups, ends[1].batch[part.edge_index[1]])
                drawn = (
                    part.edge_time
                    if "edge_time" in options.values()
                    else ends[0].time[part.edge_index[0]]
                )
                assert (drawn <= times[groups]).all()
            if "weight_attr" in options:
                assert part.edge_weight.all()


def loaders():
    def edges(*sizes):
        index = torch.stack([torch.randint(size, (400,)) for size in sizes])
        values = {
            "edge_time": torch.randint(20, (400,)),
            "edge_weight": torch.randint(3, (400,)) / 2,
        }
        return {"edge_index": index, **values}

    typed = HeteroData()
    for name, size in ("a", 30), ("b", 50), ("lonely", 5):
        typed[name].update({"time": torch.randint(20, (size,)), "num_nodes": size})
    for source, target in "ab", "ba", "aa":
        typed[source, "to", target].update(edges(typed[source].num_nodes, typed[target].num_nodes))
    for data in Data(time=torch.randint(20, (50,)), num_nodes=50, **edges(50, 50)), typed:
        check_batches(data, replace=True)
        check_batches(data, weight_attr="edge_weight", disjoint=True)
        check_batches(data, time_attr="time")
        check_batches(data, time_attr="edge_time", temporal_strategy="last")

    star = Data(
        edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), time=torch.tensor([9, 2, 5]), num_nodes=4
    )
    now = {"input_nodes": torch.tensor([0]), "input_time": torch.tensor([5]), "time_attr": "time"}
    (every,), (last,) = (
        NeighborLoader(star, [n], temporal_strategy="last", **now) for n in (-1, 1)
    )
    assert (every.n_id.tolist(), last.n_id.tolist()) == ([0, 2, 3], [0, 3])


def workers():
    data, seeds = communities(), torch.zeros(40, dtype=torch.long)
    gnn.knn_graph(torch.rand(5000, 3), 4)  # The threads have run before the fork.
    for start in "fork", "spawn":
        options = {"batch_size": 10, "num_workers": 2, "multiprocessing_context": start}
        batches = NeighborLoader(data, [2, 2], input_nodes=seeds, **options)
        assert len({tuple(batch.e_id.tolist()) for batch in batches}) == 4
    model = gnn.Node2Vec(data.edge_index, 4, 6, 6)
    walks = torch.utils.data.DataLoader(
        [seeds] * 4,
        None,
        collate_fn=model.pos_sample,
        num_workers=2,
        multiprocessing_context="spawn",
    )
    assert len({tuple(each.flatten().tolist()) for each in walks}) == 4


def unsorted_batches():
    x, batch = torch.rand(4, 3), torch.tensor([0, 1, 0, 1])
    for call in [
        lambda: gnn.knn_graph(x, 1, batch),
        lambda: gnn.radius(x, x, 1.0, batch.sort()[0], batch),
        lambda: gnn.fps(x, batch),
        lambda: gnn.DynamicEdgeConv(mlp(6, 2), 1)(x, batch),
        lambda: gnn.GravNetConv(3, 2, 2, 2, 1)(x, batch),
        lambda: gnn.XConv(3, 2, 3, 2, 2)(x, x, batch),
    ]:
        with unittest.TestCase().assertRaisesRegex(ValueError, "batch is not sorted"):
            call()


def scripted_and_compiled():
    torch._dynamo.config.reorderable_logging_functions.add(warnings.warn)  # SplineConv has one.
    data = shapes(T.Compose([T.KNNGraph(5), T.Cartesian()]))
    for conv, inputs in [
        (gnn.SplineConv(3, 4, 3, 4, degree=2), (data.pos, data.edge_index, data.edge_attr)),
        (gnn.DynamicEdgeConv(torch.nn.Linear(6, 4), 3), (data.pos, data.batch)),
    ]:
        compiled = torch.compile(conv, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(compiled(*inputs), conv(*inputs))
        if isinstance(conv, gnn.SplineConv):  # PyG's DynamicEdgeConv does not script.
            torch.testing.assert_close(torch.jit.script(conv)(*inputs), conv(*inputs))
    inputs = data.pos, 1.0, data.batch
    assert torch.equal(torch.jit.script(gnn.radius_graph)(*inputs), gnn.radius_graph(*inputs))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        globals()[name]()
        print(name)
