"""Cuts a graph into parts of equal weight with few edges between them, by METIS."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnreduce._base.checks import check_index, size
from gnnreduce._base.errors import BadIndexError, BadValueError
from gnnreduce._core.planning.sides import check_range
from gnnreduce._sampling.arrays import as_numbers


def cut(
    ends: Any,
    nodes: int,
    parts: int,
    recursive: bool,
    node_weight: Any = None,
    edge_weight: Any = None,
) -> Tensor:
    """The part of each node. The arrays are NumPy's, and the edges count in both directions."""
    import pymetis
    import scipy.sparse as sp

    source, target = ends
    weights = source != target if edge_weight is None else (source != target) * edge_weight
    if parts == 1 or nodes <= parts or not weights.any():
        return torch.arange(nodes, device="cpu") * parts // max(nodes, 1)
    # METIS takes each edge once in each direction, and no self-loops.
    matrix = sp.csr_array((weights, (target, source)), (nodes, nodes))
    matrix = matrix.maximum(matrix.T)
    matrix.eliminate_zeros()
    dtype = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(matrix.indptr.astype(dtype), matrix.indices.astype(dtype))
    weights = None if edge_weight is None else matrix.data.astype(dtype)
    del matrix
    found = pymetis.part_graph(
        parts,
        adjacency,
        vweights=None if node_weight is None else node_weight.astype(dtype),
        eweights=weights,
        recursive=recursive,
        options=pymetis.Options(seed=0),
    )
    return torch.from_numpy(np.array(found.vertex_part, np.int64))


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """`cut` in pyg-lib's form."""
    check_index("rowptr", rowptr)
    check_index("col", col)
    indptr, target = as_numbers("rowptr", rowptr).numpy(), as_numbers("col", col).numpy()
    if not len(indptr) or indptr[0] or indptr[-1] != len(target) or (np.diff(indptr) < 0).any():
        raise BadIndexError(f"rowptr is {indptr}; expected pointers from 0 up to {len(target)}")
    nodes, parts = len(indptr) - 1, size("num_partitions", num_partitions)
    if parts == 0:
        raise BadValueError("num_partitions is 0; expected 1 or more")
    check_range(col, nodes, "col")
    ends = np.repeat(np.arange(nodes), np.diff(indptr)), target
    weights = (
        _whole("node_weight", node_weight, nodes),
        _whole("edge_weight", edge_weight, len(col)),
    )
    return cut(ends, nodes, parts, bool(recursive), *weights).to(col.device)


def _whole(name: str, weight: Tensor | None, count: int) -> Any:
    if weight is None:
        return None
    values = as_numbers(name, weight, count).detach().numpy()
    if not ((values >= 0) & (values == values.round())).all() or values.sum(dtype=float) >= 2**62:
        raise BadValueError(f"{name} is {values}; METIS takes only whole weights from 0 up")
    return values.astype(np.int64)
