"""The operators and their peers, each peer called as its own documentation advises."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

import gnnreduce as gr
from benchmarks.contest import OURS, Contest, Inputs, cold, peer
from benchmarks.timing import Call


def _rows(g: Inputs) -> Tensor:
    return g.x.new_zeros(g.nodes, g.width)


def _scattered(g: Inputs, src: Tensor, reduce: str) -> Tensor:
    index = g.target[:, None].expand_as(src)
    if reduce == "sum":
        return _rows(g).scatter_add_(0, index, src)
    return _rows(g).scatter_reduce_(0, index, src, reduce, include_self=False)


def _bag(g: Inputs, mode: str) -> Call:
    columns = g.csr.col_indices()
    return partial(embedding_bag, columns, g.x, g.indptr, mode=mode, include_last_offset=True)


def _propagate(g: Inputs, reduce: str, theirs: str) -> dict:
    return {
        OURS: lambda: partial(gr.propagate, g.x, g.graph, reduce),
        "sparse.mm": lambda: partial(torch.sparse.mm, g.csr, g.x, reduce=theirs),
        "gather+scatter": lambda: lambda: _scattered(g, g.x.index_select(0, g.source), theirs),
    }


def propagate_sum(g: Inputs) -> Contest:
    entries = _propagate(g, "sum", "sum")
    entries["CSR @"] = lambda: partial(torch.matmul, g.csr, g.x)
    entries["gather+index_add_"] = lambda: (
        lambda: _rows(g).index_add_(0, g.target, g.x.index_select(0, g.source))
    )
    entries["embedding_bag"] = lambda: _bag(g, "sum")
    return Contest(entries)


def propagate_max(g: Inputs) -> Contest:
    return Contest(_propagate(g, "max", "amax"))


def propagate_first(g: Inputs) -> Contest:
    """The first call on a graph: everyone starts from the edge index."""

    def through_csr() -> Tensor:
        ones = g.x.new_ones(len(g.source))
        matrix = torch.sparse_coo_tensor(g.edge_index.flip(0), ones, (g.nodes, g.nodes))
        return matrix.to_sparse_csr() @ g.x

    return Contest(
        {
            OURS: lambda: cold(partial(gr.propagate, g.x, g.edge_index)),
            "gather+scatter": _propagate(g, "sum", "sum")["gather+scatter"],
            "to CSR, then @": lambda: through_csr,
        }
    )


def scatter_sum(g: Inputs) -> Contest:
    arguments = g.messages, g.target, 0, None, g.nodes

    def deterministic() -> Tensor:
        torch.use_deterministic_algorithms(True)
        try:
            return _rows(g).index_add_(0, g.target, g.messages)
        finally:
            torch.use_deterministic_algorithms(False)

    entries = {
        OURS: lambda: cold(partial(gr.scatter_sum, *arguments)),
        "scatter_add_": lambda: partial(_scattered, g, g.messages, "sum"),
        "index_add_": lambda: lambda: _rows(g).index_add_(0, g.target, g.messages),
        "deterministic torch": lambda: deterministic,
        "torch_scatter": lambda: partial(peer("torch_scatter").scatter_sum, *arguments),
    }
    if g.width == 1:
        flat = g.messages[:, 0]
        entries["1-D scatter_add_"] = lambda: (
            lambda: flat.new_zeros(g.nodes).scatter_add_(0, g.target, flat)[:, None]
        )
    return Contest(entries)


def scatter_max(g: Inputs) -> Contest:
    arguments = g.messages, g.target, 0, None, g.nodes
    return Contest(
        {
            OURS: lambda: cold(partial(gr.scatter_max, *arguments)),
            "torch_scatter": lambda: partial(peer("torch_scatter").scatter_max, *arguments),
        }
    )


def segment_sum(g: Inputs) -> Contest:
    limits = {
        "src.sum()": lambda: g.messages.sum,
        # Half the rows read and written move as many bytes as all of them read.
        "copy": lambda: g.messages[: len(g.messages) // 2].clone,
    }
    entries = {
        OURS: lambda: partial(gr.segment_csr, g.messages, g.indptr),
        "torch_scatter": lambda: partial(peer("torch_scatter").segment_csr, g.messages, g.indptr),
        "segment_reduce": lambda: partial(
            torch.segment_reduce, g.messages, "sum", offsets=g.indptr
        ),
    }
    return Contest(entries, limits)


def segment_max(g: Inputs) -> Contest:
    arguments = g.messages, g.indptr
    return Contest(
        {
            OURS: lambda: partial(gr.segment_max_csr, *arguments),
            "torch_scatter": lambda: partial(peer("torch_scatter").segment_max_csr, *arguments),
        }
    )


def scatter_softmax(g: Inputs) -> Contest:
    """At an eighth of the width, as one score serves each head."""
    from torch_geometric.utils import softmax

    arguments = g.random(len(g.source), width=max(g.width // 8, 1)), g.target, 0, g.nodes
    return Contest(
        {
            OURS: lambda: cold(partial(gr.scatter_softmax, *arguments)),
            "PyG": lambda: partial(softmax, *arguments[:2], num_nodes=g.nodes),
            "torch_scatter": lambda: partial(peer("torch_scatter").scatter_softmax, *arguments),
        }
    )


def sddmm(g: Inputs) -> Contest:
    """Both sides give their results in the order of the CSR matrix."""
    edge_index, y = g.edge_index[:, g.order], g.random(g.nodes, 1)
    source, target = edge_index
    return Contest(
        {
            OURS: lambda: partial(gr.sddmm, g.x, y, gr.Graph(edge_index, g.nodes)),
            "sampled_addmm": lambda: (
                lambda: torch.sparse.sampled_addmm(g.csr, y, g.x.t(), beta=0).values()
            ),
            "gather+dot": lambda: (
                lambda: (g.x.index_select(0, source) * y.index_select(0, target)).sum(1)
            ),
        }
    )


def gather(g: Inputs) -> Contest:
    return Contest(
        {
            OURS: lambda: partial(gr.gather_coo, g.x, g.source),
            "index_select": lambda: partial(g.x.index_select, 0, g.source),
        }
    )


OPERATORS = {
    contest.__name__: contest
    for contest in (
        propagate_sum,
        propagate_max,
        propagate_first,
        scatter_sum,
        scatter_max,
        segment_sum,
        segment_max,
        scatter_softmax,
        sddmm,
        gather,
    )
}
