"""A recorded value with its dtype and shape, and how that shape lies over the graph's rows."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._fusion.graph.values import Value, apply, repeated


class UnfusedError(Exception):
    """A rule does not cover these arguments. Its text completes "<operator> is not fused, as"."""


def require(holds: Any, cause: str) -> None:
    if not holds:
        raise UnfusedError(cause)


class Recorded(NamedTuple):
    """A tensor whose elements, in order, are `before` × `edges` × the rest of a row.

    So the edges may follow a batch axis, be merged with other axes, or lie along two axes, as in a
    table of neighbours, and a reshape changes nothing but `shape`. The "edges" are nodes where
    the value is a reduction's result.

    Where `before` is 0 it has no rows, and no rule takes it: `value` holds the whole tensor.
    """

    value: Value
    shape: tuple[int, ...]
    dtype: torch.dtype
    before: int = 0
    edges: int = 0

    @classmethod
    def whole(cls, tensor: Tensor) -> Recorded:
        return cls(Value("edge", 0, tensor=tensor), tuple(tensor.shape), tensor.dtype)

    def with_value(self, value: Value, dtype: torch.dtype | None = None) -> Recorded:
        return Recorded(value, self.shape, dtype or self.dtype, self.before, self.edges)

    def reshaped(self, shape: Sequence[int]) -> Recorded:
        return Recorded(self.value, tuple(shape), self.dtype, self.before, self.edges)

    def detached(self) -> Recorded:
        return self.with_value(apply("detach", self.value)) if self.value.requires_grad else self

    def axis(self, dim: int) -> int:
        require(-len(self.shape) <= dim < len(self.shape), f"it has no dim {dim}")
        return dim % len(self.shape)

    def edge_dims(self) -> range:
        """The dims over which the edges lie. All others are within a row."""
        shape, after = self.shape, self.value.width // self.before
        first, last, left = 0, len(shape), self.before
        while left % shape[first] == 0 and first + 1 < last:
            left, first = left // shape[first], first + 1
        while after % shape[last - 1] == 0 and first + 1 < last:
            after, last = after // shape[last - 1], last - 1
        return range(first, last)

    def groups(self, dim: int) -> int:
        """How many runs of a dim that is within a row each row has."""
        dims = self.edge_dims()
        require(dim not in dims, "it combines the rows of different edges")
        if dim < dims.start:
            return prod(self.shape[:dim])
        return self.value.width // prod(self.shape[dim:])

    def resized(self, dim: int, size: int, value: Value) -> Recorded:
        """With `value`, which has `size` along a dim that is within a row."""
        shape, before = self.shape, self.before
        if dim < self.edge_dims().start:
            before = before // shape[dim] * size
        return Recorded(
            value, (*shape[:dim], size, *shape[dim + 1 :]), self.dtype, before, self.edges
        )

    def expanded(self, shape: Sequence[int]) -> Recorded:
        out = self.reshaped((1,) * (len(shape) - len(self.shape)) + self.shape)
        for dim, size in enumerate(shape):
            if out.shape[dim] != size:
                require(out.shape[dim] == 1 and size, "these shapes are not supported")
                out = out.resized(dim, size, repeated(out.value, out.groups(dim), size))
        return out

    def has_edges_along(self, dims: range) -> bool:
        """Whether these dims hold the edges and nothing else."""
        sizes = prod(self.shape[: dims.start]), prod(self.shape[dims.start : dims.stop])
        return sizes == (self.before, self.edges)

    def to_tensor(self, matrix: Tensor) -> Tensor:
        """From `edges` × width to the shape and dtype that the user sees, in any strides."""
        if self.before > 1:
            matrix = matrix.reshape(self.edges, self.before, -1).transpose(0, 1)
        matrix = matrix if matrix.shape == self.shape else matrix.reshape(self.shape)
        return matrix if matrix.dtype is self.dtype else matrix.to(self.dtype)


def to_matrix(tensor: Tensor, before: int, rows: int) -> Tensor:
    """The inverse of `Recorded.to_tensor`. It is a view where it can be."""
    if before > 1:
        tensor = tensor.reshape(before, rows, -1).transpose(0, 1)
    return tensor if tensor.dim() == 2 and tensor.shape[0] == rows else tensor.reshape(rows, -1)
