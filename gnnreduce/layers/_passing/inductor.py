"""Takes a layer out of an ordinary `torch.compile`'s graph where it is faster when fused."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.torch_private import break_graph, may_leave_inductors_graph
from gnnreduce._fusion import limits
from gnnreduce.ops import Graph

# Inductor's own code is much faster than eager torch's, so fusion pays only from a larger size.
_LARGER = 4


def leave_inductor(edge_index: Any, values: Iterable[Any]) -> None:
    """Ends the graph before a call with these arguments, if that is allowed and pays."""
    if not (torch.compiler.is_dynamo_compiling() and may_leave_inductors_graph()):
        return
    given = [own for each in values for own in (each if type(each) in (tuple, list) else [each])]
    floats = [each for each in given if isinstance(each, Tensor) and each.is_floating_point()]
    if not (floats and floats[0].is_cpu and floats[0].dtype is torch.float32):
        return
    if isinstance(edge_index, Graph):
        edges = edge_index.num_edges
    elif isinstance(edge_index, Tensor) and edge_index.layout == torch.strided:
        edges = edge_index.shape[-1]
    else:
        return
    width = max([each.shape[1:].numel() for each in floats])
    is_large = limits.is_large(floats[0].device, edges // _LARGER, width)
    if is_large and not torch.is_autocast_enabled("cpu"):
        break_graph()
