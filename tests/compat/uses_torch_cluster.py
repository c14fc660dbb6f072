"""Reaches torch_cluster's and pyg-lib's names in each way that other code does."""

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
    (pyg.grid_cluster, (x, x[2])),
    (pyg.fps, (x, whole)),
    (pyg.graclus_cluster, (ptr, col)),
    (pyg.random_walk, (ptr, col, first, 2)),
    (pyg.neighbor_sample, (ptr, col, first, [1, 1])),
]:
    torch.library.opcheck(
        operator.default, arguments, test_utils=["test_schema", "test_faketensor"]
    )

# With pyg-lib's segment_matmul, PyG would average over both relations, and give 3.
conv = RGCNConv(1, 1, 2, root_weight=False, bias=False, is_sorted=True)
torch.nn.init.ones_(conv.weight)
assert conv(torch.tensor([[0.0], [2], [4]]), torch.stack([col, 0 * col]), col - 1)[0] == 6
print(torch_cluster.__version__, pyg_lib.__version__)
