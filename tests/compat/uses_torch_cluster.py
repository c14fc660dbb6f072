"""Reaches torch_cluster's and pyg-lib's names in each way that other code does."""

from importlib.metadata import version

import pyg_lib
import torch
import torch_cluster
from torch_cluster import *  # noqa: F403
from torch_cluster.knn import knn_graph
from torch_cluster.rw import random_walk
from torch_geometric.nn import RGCNConv

x, ptr, col = torch.tensor([[0.0], [1], [3]]), torch.tensor([0, 1, 2, 2]), torch.tensor([1, 2])
whole, first = torch.tensor([0, 3]), torch.tensor([0])
ours, pyg = torch.ops.torch_cluster, torch.ops.pyg
assert knn_graph(x, 1).tolist() == torch_cluster.radius_graph(x, 9, None, False, 1).tolist()
assert random_walk(col - 1, col, first, 2).tolist() == [[0, 1, 2]]
assert [t.tolist() for t in ours.random_walk(ptr, col, first, 3, 1, 1)] == [
    [[0, 1, 2, 2]],
    [[0, 1, -1]],
]
assert ours.fps(x, whole, torch.tensor(0.5), False).tolist() == [0, 2]
assert pyg_lib.ops.fps(x, whole, random_start=False).tolist() == [0, 2]
assert ours.grid(x, torch.tensor([2.0]), None, None).tolist() == [0, 0, 1]
assert ours.graclus(ptr[:3].clamp(max=1), col[:1], None).max() <= 1
assert pyg.radius(x, x, None, None, 1.5, 32, 1, True).tolist() == [[0, 1], [1, 0]]
assert pyg.nearest(x, x[1:], whole, torch.tensor([0, 2, 2])).tolist() == [0, 0, 1]
assert pyg.knn(x, x, whole, whole.clone())[1].tolist() == [0, 1, 2]
drawn = torch_cluster.neighbor_sampler(torch.tensor([1, 0]), torch.tensor([0, 4, 10]), 0.5)
assert (drawn >= 4).tolist() == [True] * 3 + [False] * 2 and len(drawn.unique()) == 5

rows, cols, nodes, *rest = pyg_lib.sampler.neighbor_sample(
    ptr.int(), col.int(), first.int(), [1, 1]
)
assert [t.tolist() for t in (rows, cols, nodes)] == [[0, 1], [1, 2], [0, 1, 2]]
assert (nodes.dtype, *rest[1:]) == (torch.int32, [1, 1, 1], [1, 1])
key = "a", "to", "b"
out = pyg_lib.sampler.hetero_neighbor_sample({key: ptr}, {key: col}, {"a": col}, {key: [1]})
assert {name: ids.tolist() for name, ids in out[2].items()} == {"a": [1, 2], "b": [2]}
for operator, arguments in [
    (pyg.knn, (x, x, whole, whole, 2)),
    (pyg.nearest, (x, x)),
    (pyg.subgraph, (ptr, col, col, True)),
    (pyg.grid_cluster, (x, x[2])),
    (pyg.fps, (x, whole)),
    (pyg.graclus_cluster, (ptr, col)),
    (pyg.random_walk, (ptr, col, first, 2)),
    (pyg.neighbor_sample, (ptr, col, first, [1, 1])),
]:
    torch.library.opcheck(
        operator.default, arguments, test_utils=["test_schema", "test_faketensor"]
    )

line, pair = torch.arange(40.0)[:, None], torch.tensor([0.0, 1])
assert torch_cluster.radius_graph(line, 99.0).shape[1] == 1280
assert torch_cluster.radius(line, line, 99.0).shape[1] == 1280
assert torch_cluster.radius(pair, pair, 5.0, ignore_same_index=True).tolist() == [[0, 1], [1, 0]]
for name, arguments in {
    "knn": (x, x, 2),
    "knn_graph": (x, 1),
    "radius": (line, line, 99.0),
    "radius_graph": (x, 1.5),
    "nearest": (x, x[1:]),
    "fps": (x, None, 0.5),
    "grid_cluster": (x, x[2]),
    "graclus_cluster": (col - 1, col),
    "random_walk": (col - 1, col, first, 2),
    "neighbor_sampler": (first, torch.tensor([0, 9]), 3.0),
}.items():
    results = []
    for function in getattr(torch_cluster, name), torch.jit.script(getattr(torch_cluster, name)):
        torch.manual_seed(0)
        results.append(function(*arguments))
    assert torch.equal(*results), name

lib, groups = pyg_lib.ops, torch.tensor([0, 0, 1])
assert lib.knn(x, x[:1], 3).tolist() == [[0, 0, 0], [0, 1, 2]]
assert lib.radius(x, x[:1], 1.5, whole, whole.clamp(max=1)).tolist() == [[0, 0], [0, 1]]
assert (
    lib.scatter_sum(x, groups, 0).tolist() == pyg.scatter_sum(x, groups, 0).tolist() == [[1], [3]]
)
assert lib.segment_csr(x, whole, reduce="max").tolist() == [[3]]
assert pyg.segment_min_coo(x, groups)[1].tolist() == [[0], [2]]
torch.testing.assert_close(lib.softmax_csr(x, whole), x.softmax(0))
torch.testing.assert_close(lib.scatter_softmax(x, groups * 0, 0), x.softmax(0))
assert lib.sampled_sub(x, x, groups).tolist() == [[0], [-1], [-2]]
assert lib.index_sort(col.flip(0))[1].tolist() == [1, 0]
assert len(lib.edge_sample(first, torch.tensor([0, 9]), 4).unique()) == 4
assert [t.tolist() for t in pyg_lib.sampler.subgraph(ptr, col, col)] == [[0, 1, 1], [1], [1]]
for name in "torch-scatter", "torch-sparse", "torch-cluster", "pyg-lib":
    assert version(name) == __import__(name.replace("-", "_")).__version__

# With pyg-lib's segment_matmul, PyG would average over both relations, and give 3.
conv = RGCNConv(1, 1, 2, root_weight=False, bias=False, is_sorted=True)
torch.nn.init.ones_(conv.weight)
assert conv(torch.tensor([[0.0], [2], [4]]), torch.stack([col, 0 * col]), col - 1)[0] == 6
print(torch_cluster.__version__, pyg_lib.__version__)
