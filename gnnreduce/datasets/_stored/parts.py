"""Cuts a graph into parts of equal work with few edges between them, by METIS."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gnnreduce._core import check_range


def metis_parts(edge_index: Tensor, num_nodes: int, parts: int) -> Tensor:
    """The part of each node.

    The cut is by recursive bisection, so parts with consecutive numbers lie together: eight parts
    also serve four processes, or two.
    """
    import pymetis

    check_range(edge_index, num_nodes, "edge_index")
    source, target = edge_index.cpu().numpy()
    proper = source != target
    if parts == 1 or num_nodes < 2 * parts or not proper.any():
        return torch.arange(num_nodes) * parts // max(num_nodes, 1)
    # METIS takes each edge once in each direction, and no self-loops.
    matrix = sp.csr_array((proper, (target, source)), (num_nodes, num_nodes))
    matrix = matrix + matrix.T
    matrix.eliminate_zeros()
    # Half of the work goes with the nodes and half with their incoming edges. A hub that outweighed
    # a part would leave METIS an empty side to bisect.
    work = np.bincount(target, minlength=num_nodes) + len(target) // num_nodes + 1
    work = np.minimum(work, max(num_nodes * int(work.min()) // (2 * parts), 1))
    dtype = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(matrix.indptr.astype(dtype), matrix.indices.astype(dtype))
    del matrix
    cut = pymetis.part_graph(
        parts,
        adjacency,
        vweights=work.astype(dtype),
        recursive=True,
        options=pymetis.Options(seed=0),
    )
    return torch.from_numpy(np.array(cut.vertex_part, np.int64))
