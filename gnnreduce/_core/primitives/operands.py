"""Brings the operands of a message to the shapes and dtypes that the kernels take."""

from torch import Tensor

from gnnreduce._base.checks import check_row_count, check_rows
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import common_dtype


def message_operands(
    plan: Plan, x: Tensor, weight: Tensor | None, attr: Tensor | None, combine: str
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The checked operands of a message, in the shapes and dtypes that the kernels take."""
    given = {"x": x}
    for name, values in ("edge_weight", weight), ("edge_attr", attr):
        if values is not None:
            check_rows(name, values, x)
            check_row_count(name, values, plan.num_edges, "edge")
            given[name] = values
    dtype = common_dtype(*given.values(), divides=attr is not None and combine == "div")
    if attr is None and weight is not None and weight.dim() == 1:
        return x.to(dtype), weight, None
    row = common_row(**given)
    if weight is not None:
        weight = _trimmed(weight)
        weight = expand_rows(weight, row[: weight.dim() - 1])
    if attr is not None:
        attr = _trimmed(attr).to(dtype)
        attr = attr if attr.dim() == 1 else expand_rows(attr, row)
    return expand_rows(x.to(dtype), row), weight, attr


def common_row(**tensors: Tensor) -> tuple[int, ...]:
    """The shape that the tensors' rows broadcast to, aligned at their leading axes."""
    row: list[int] = []
    for name, tensor in tensors.items():
        for axis, size in enumerate(tensor.shape[1:]):
            if axis == len(row):
                row.append(size)
            elif row[axis] == 1:
                row[axis] = size
            elif size != row[axis] and size != 1:
                raise BadValueError(
                    f"{name} has rows of shape {tuple(tensor.shape[1:])}; expected rows that "
                    f"broadcast with {tuple(row)} from their leading axes"
                )
    return tuple(row)


def _trimmed(tensor: Tensor) -> Tensor:
    while tensor.dim() > 1 and tensor.shape[-1] == 1:
        tensor = tensor.squeeze(-1)
    return tensor


def expand_rows(tensor: Tensor, row: tuple[int, ...]) -> Tensor:
    if tuple(tensor.shape[1:]) == row:
        return tensor
    return tensor[(..., *(None,) * (len(row) + 1 - tensor.dim()))].expand(tensor.shape[0], *row)
