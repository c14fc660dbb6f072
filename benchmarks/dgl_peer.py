"""DGL as a peer. It needs an older torch, so it answers from its own interpreter."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.remote import Remote, serve

# Its layers are initialised differently, so only its operators' results are compared.
OPERATORS = ("propagate_sum", "propagate_max")
CONTESTS = (*OPERATORS, "sddmm", "gcn", "sage", "gat")


class DglCall(Remote):
    """One contest's call in a DGL process."""

    def __init__(self, python: str, contest: str, inputs: Any) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.file = Path(self.folder.name, "tensors.pt")
        # sddmm is given its edges in the order of the targets, as it is for everyone.
        edges = inputs.edge_index[:, inputs.order] if contest == "sddmm" else inputs.edge_index
        torch.save((edges, inputs.x), self.file)
        super().__init__(python, __name__, contest, self.file, DGLBACKEND="pytorch")
        self.compared = contest in OPERATORS

    def __call__(self) -> torch.Tensor | None:
        self.sample(1)
        return torch.load(self.file) if self.compared else None


def _prepare(contest: str, edge_index: torch.Tensor, x: torch.Tensor) -> Callable[[], Any]:
    import dgl

    nodes, width = x.shape
    graph = dgl.graph(tuple(edge_index), num_nodes=nodes, idtype=torch.int64).int()
    if contest in ("gcn", "gat"):
        graph = graph.remove_self_loop().add_self_loop()
    graph.create_formats_()
    if contest in OPERATORS:
        reduce = dgl.ops.copy_u_sum if contest == "propagate_sum" else dgl.ops.copy_u_max
        return lambda: reduce(graph, x)
    if contest == "sddmm":
        y = torch.randn_like(x)
        return lambda: dgl.ops.u_dot_v(graph, x, y)
    layer = {
        "gcn": lambda: dgl.nn.GraphConv(width, width),
        "sage": lambda: dgl.nn.SAGEConv(width, width, "mean"),
        "gat": lambda: dgl.nn.GATConv(width, width // min(8, width), min(8, width)),
    }[contest]()
    inputs = [x.requires_grad_(), *layer.parameters()]
    grad = torch.randn_like(layer(graph, x))
    return lambda: torch.autograd.grad(layer(graph, x), inputs, grad, allow_unused=True)


def _from_file(contest: str, file: str) -> Callable[[], Any]:
    call = _prepare(contest, *torch.load(file))
    if contest in OPERATORS:
        torch.save(call().nan_to_num(neginf=0), file)  # It leaves -inf in an empty row.
    return call


if __name__ == "__main__":
    serve(_from_file)
