"""Reads a PyG `Data` whose edges `ToSparseTensor` has turned into a matrix."""

import copy
from typing import Any

import torch
from torch import Tensor


def with_edge_index(data: Any) -> Any:
    """`data`, or if it has only an `adj_t`, a shallow copy with that matrix's edges in its order.

    The matrix's values become `edge_weight`, or `edge_attr` if they are vectors.
    """
    matrix = getattr(data, "adj_t", None)
    if matrix is None or getattr(data, "edge_index", None) is not None:
        return data
    if isinstance(matrix, Tensor):
        listed = matrix.to_sparse_coo().coalesce()
        (target, source), values = listed.indices(), listed.values()
    elif hasattr(matrix, "coo"):
        target, source, values = matrix.coo()
    else:
        raise TypeError(
            f"data.adj_t is a {type(matrix).__name__}; expected a SparseTensor or a torch tensor, "
            "or an edge_index beside it"
        )
    data = copy.copy(data)
    data.edge_index = torch.stack([source, target])
    name = "edge_weight" if values is None or values.dim() == 1 else "edge_attr"
    if values is not None and name not in data:
        data[name] = values
    return data
