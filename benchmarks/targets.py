"""The speed-ups that the project aims for, at width 64 in float32."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    """Over the fastest of `peers`: on tiny, sparse and dense, or one figure for any graph."""

    contest: str
    peers: tuple[str, ...]
    ratios: tuple[float | None, ...]


_PYG = "PyG", "PyG CSR", "PyG compiled"
CPU = [
    Target("propagate_sum", ("CSR @", "sparse.mm"), (1.5, 3, 3)),
    Target("propagate_sum", ("embedding_bag",), (None, 1.5, 1)),
    Target("propagate_sum", ("gather+scatter",), (None, 10, 10)),
    Target("propagate_max", ("sparse.mm",), (1.5, 3, 2.5)),
    Target("scatter_sum", ("scatter_add_", "index_add_", "torch_scatter"), (2, 2, 2)),
    Target("scatter_max", ("torch_scatter",), (20, 20, 20)),
    Target("segment_sum", ("torch_scatter",), (5, 5, 5)),
    Target("segment_sum", ("src.sum()",), (None, 0.65, 0.8)),
    Target("segment_max", ("torch_scatter",), (10, 10, 10)),
    Target("scatter_softmax", ("PyG", "torch_scatter"), (5, 8, 8)),
    Target("sddmm", ("sampled_addmm",), (1, 2, 1.2)),
    Target("gcn", _PYG, (1.5, 2.5, 5)),
    Target("gcn_raw", ("PyG",), (2.5, 9, 60)),
    Target("sage", _PYG, (1.3, 1.5, 3.5)),
    Target("gat", _PYG, (4, 7, 20)),
    Target("gin_epoch", ("PyG",), (1.5,)),
    Target("cora_epoch", ("PyG",), (15,)),
    *(
        Target(contest, ("DGL",), (1, 1, 1))
        for contest in ("propagate_sum", "propagate_max", "sddmm", "gcn", "sage", "gat")
    ),
]
# The peer that users run has a row too, with no target where another peer has it.
GPU = [
    Target("propagate_sum", ("CSR @",), (1.5,)),
    Target("propagate_sum", ("gather+index_add_",), (4,)),
    Target("segment_sum", ("copy",), (0.8,)),
    Target("segment_sum", ("segment_reduce",), (None,)),
    Target("scatter_sum", ("deterministic torch",), (2,)),
    Target("scatter_sum", ("index_add_",), (0.7,)),
    Target("scatter_sum", ("scatter_add_",), (None,)),
    Target("gat", ("PyG",), (7,)),
    Target("gin_batches", ("PyG",), (1,)),
    Target("gcn_first", ("PyG",), (None,)),
]
# Elsewhere the aim is to be no slower than any peer but these.
UNRANKED = "embedding_bag", "src.sum()", "copy"
# Peers that say nothing new on a CPU.
GPU_PEERS = "deterministic torch", "copy", "gather+index_add_"
