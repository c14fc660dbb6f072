"""Graphs, and the scatter, segment, message-passing and neighbour operators."""

import torch

from gnnreduce._core.planning.cache import clear_cache
from gnnreduce._core.registration import inlining  # noqa: F401 (registers a rule)
from gnnreduce.ops import _splines  # noqa: F401 (saved models call its operators)
from gnnreduce.ops._attention import dot_attention, gat_attention, gatv2_attention
from gnnreduce.ops._clusters import graclus_cluster, grid_cluster, random_walk
from gnnreduce.ops._graph import Graph
from gnnreduce.ops._lowering import lower
from gnnreduce.ops._neighbors import (
    fps,
    knn,
    knn_graph,
    nearest,
    periodic_radius_graph,
    radius,
    radius_graph,
    triplets,
)
from gnnreduce.ops._propagate import edge_softmax, propagate, sddmm
from gnnreduce.ops._scatter import (
    scatter,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_sum,
)
from gnnreduce.ops._segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from gnnreduce.ops._segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_reduce,
    segment_sum_csr,
)
from gnnreduce.ops._statistics import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)

__all__ = [
    "Graph",
    "clear_cache",
    "dot_attention",
    "edge_softmax",
    "fps",
    "gat_attention",
    "gather_coo",
    "gather_csr",
    "gatv2_attention",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "lower",
    "nearest",
    "periodic_radius_graph",
    "propagate",
    "radius",
    "radius_graph",
    "random_walk",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "sddmm",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_reduce",
    "segment_sum_coo",
    "segment_sum_csr",
    "triplets",
]

# Its state is tensors and plain containers, and is checked as it loads. Files have either name.
torch.serialization.add_safe_globals([Graph, (Graph, "gnnreduce.Graph")])
