"""Cuts a graph into parts of equal work with few edges between them, by METIS."""

import numpy as np
import torch
from torch import Tensor

from gnnreduce._core import check_range
from gnnreduce._sampling import cut


def metis_parts(edge_index: Tensor, num_nodes: int, parts: int) -> Tensor:
    """The part of each node.

    The cut is by recursive bisection, so parts with consecutive numbers lie together: eight parts
    also serve four processes, or two.
    """
    check_range(edge_index, num_nodes, "edge_index")
    source, target = edge_index.cpu().numpy()
    if num_nodes < 2 * parts:
        return torch.arange(num_nodes) * parts // max(num_nodes, 1)
    # Half of the work goes with the nodes and half with their incoming edges. A hub that outweighed
    # a part would leave METIS an empty side to bisect.
    work = np.bincount(target, minlength=num_nodes) + len(target) // num_nodes + 1
    work = np.minimum(work, max(num_nodes * int(work.min()) // (2 * parts), 1))
    return cut((source, target), num_nodes, parts, True, work)
