"""pyg-lib's functions whose arguments are not those of one of our operators."""

import operator
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base import checks
from gnnreduce._core import (
    check_range,
    define_opaque,
    gather,
    index_plan,
    pointers_to_ids,
    softmax,
    unknown_size,
)
from gnnreduce._neighbors.clouds import host_pointers
from gnnreduce._sampling import induce
from gnnreduce.ops._script import define_composite

_OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return torch.ops.pyg.knn(x, y, ptr_x, ptr_y, k, cosine, num_workers)


def radius(
    x: Tensor,
    y: Tensor,
    r: float = 1.0,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    return torch.ops.pyg.radius(
        x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers, ignore_same_index
    )


def index_sort(inputs: Tensor, max_value: int | None = None) -> tuple[Tensor, Tensor]:
    values, order = inputs.sort(stable=True)
    return values, order


def softmax_csr(src: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    return torch.ops.pyg.softmax_csr(src, ptr, dim)


def _softmax_csr(src: Tensor, ptr: Tensor, dim: int = 0) -> Tensor:
    checks.check_floating("src", src)
    checks.check_index("ptr", ptr, src)
    dim = checks.axis(dim, src, "src")
    groups = pointers_to_ids("ptr", ptr, src.shape[dim])
    return softmax(index_plan(groups, ptr.shape[0] - 1), src, dim)


def _sampled(
    left: Tensor, right: Tensor, left_index: Tensor | None, right_index: Tensor | None, op: str
) -> Tensor:
    """`op(left[left_index], right[right_index])`, where no index takes every row."""
    checks.check_choice("op", op, _OPERATIONS)
    sides = []
    for name, rows, index in ("left", left, left_index), ("right", right, right_index):
        checks.check_rows(name, rows, left)
        if index is not None:
            checks.check_index(f"{name}_index", index, rows)
            rows = gather(index_plan(index.reshape(-1), rows.shape[0]), rows)
        sides.append(rows)
    return _OPERATIONS[op](*sides)


def sampled_add(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "add")


def sampled_sub(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "sub")


def sampled_mul(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "mul")


def sampled_div(
    left: Tensor, right: Tensor, left_index: Tensor | None = None, right_index: Tensor | None = None
) -> Tensor:
    return torch.ops.pyg.sampled_op(left, right, left_index, right_index, "div")


def edge_sample(start: Tensor, rowptr: Tensor, count: int = 0, factor: float = 1.0) -> Tensor:
    """The positions of `count` random edges of each node in `start`, or if that is 0 of a share."""
    checks.check_index("start", start)
    checks.check_index("rowptr", rowptr)
    rowptr = host_pointers("rowptr", rowptr, int(rowptr.max())).to(start.device)
    check_range(start, len(rowptr) - 1, "start")
    degrees = rowptr.diff()[start]
    counts = (degrees * factor).ceil() if count < 1 else degrees.clamp(max=count)
    rows = torch.repeat_interleave(degrees)
    ranks = torch.arange(len(rows), device=rows.device) - (degrees.cumsum(0) - degrees)[rows]
    shuffle = torch.randperm(len(rows), device=rows.device)
    shuffle = shuffle[rows[shuffle].argsort(stable=True)]
    return (rowptr[start][rows] + ranks)[shuffle][ranks < counts[rows]]


def subgraph(
    rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool = True
) -> tuple[Tensor, Tensor, Tensor | None]:
    return torch.ops.pyg.subgraph(rowptr, col, nodes, return_edge_id)


def _subgraph(rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool) -> Any:
    indptr, columns, positions = (each.to(col.dtype) for each in induce(rowptr, col, nodes))
    return indptr, columns, positions if return_edge_id else None


def _fake_subgraph(rowptr: Tensor, col: Tensor, nodes: Tensor, return_edge_id: bool) -> Any:
    columns = col.new_empty(unknown_size())
    positions = torch.empty_like(columns) if return_edge_id else None
    return col.new_empty(nodes.shape[0] + 1), columns, positions


FUNCTIONS: list[Any] = [knn, radius, index_sort, softmax_csr]
FUNCTIONS += sampled_add, sampled_sub, sampled_mul, sampled_div


def define_operators(library: torch.library.Library) -> None:
    composites: dict[str, Any] = {
        "index_sort(Tensor indices, int? max=None) -> (Tensor, Tensor)": index_sort,
        "softmax_csr(Tensor src, Tensor ptr, int dim=0) -> Tensor": _softmax_csr,
        "sampled_op(Tensor left, Tensor right, Tensor? left_index, Tensor? right_index, str op)"
        " -> Tensor": _sampled,
    }
    for schema, function in composites.items():
        define_composite(library, schema, function)
    arguments = "Tensor rowptr, Tensor col, Tensor nodes, bool return_edge_id"
    schema = f"subgraph({arguments}) -> (Tensor, Tensor, Tensor?)"
    define_opaque(library, schema, _subgraph, _fake_subgraph)
