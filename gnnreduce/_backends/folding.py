"""Turns tensors into the addresses and strides that native kernels take.

Every tensor's size, dtype and device is compared here with what the kernel is about to assume, so
that no mistake further up can become a read out of bounds.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gnnreduce._base.tensors import lacks_memory

Matrix = tuple[int, int, int]  # address, batch stride, row stride
Ids = tuple[int, bool]  # address, whether int64

NO_MATRIX: Matrix = (0, 0, 0)
NO_IDS: Ids = (0, False)


def ids_of(tensor: Tensor | None) -> Ids:
    return NO_IDS if tensor is None else (tensor.data_ptr(), tensor.dtype is torch.int64)


def require_memory(tensor: Tensor) -> None:
    """For a tensor that no argument check has seen, such as a gradient or one that was saved."""
    if lacks_memory(tensor):
        raise RuntimeError(
            f"a tensor of shape {tuple(tensor.shape)} has only "
            f"{tensor.untyped_storage().nbytes()} bytes of storage; it was freed or resized"
        )


class Frame:
    """The batch and width of one kernel call, and the copies that must outlive it."""

    __slots__ = ("batch", "device", "dim", "held", "like", "shape", "width")

    def __init__(self, x: Tensor, dim: int) -> None:
        self.shape = shape = tuple(x.shape)
        self.dim = dim
        self.batch = prod(shape[:dim]) if dim else 1
        self.width = prod(shape[dim + 1 :])
        self.device, self.like = x.device, x
        self.held: list[Tensor] = []

    def read(self, tensor: Tensor, rows: int, width: int, dtype: torch.dtype) -> Matrix:
        """`tensor` as batch × rows × width with contiguous columns, copied only if need be."""
        require_memory(tensor)
        if tensor.dtype is not dtype:
            tensor = tensor.to(dtype)
            self.held.append(tensor)
        self._check(tensor, rows, width)
        if tensor.is_contiguous():
            return tensor.data_ptr(), rows * width, width
        folded = self._fold(tensor, width, contiguous_columns=True)
        return folded.data_ptr(), *self._strides(folded)[:2]

    def read_index(self, index: Tensor, rows: int) -> tuple[Ids, tuple[int, int, int]]:
        """An index over batch × rows × width, and its three strides."""
        require_memory(index)
        self._check(index, rows, self.width)
        if index.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"expected an int32 or int64 index, got {index.dtype}")
        folded = self._fold(index, self.width, contiguous_columns=False)
        return ids_of(folded), self._strides(folded)

    def new(self, rows: int, dtype: torch.dtype, trailing: Sequence[int] | None = None) -> Tensor:
        """An uninitialised result with this batch, and this width unless `trailing` is given."""
        shape, dim = self.shape, self.dim
        trailing = shape[dim + 1 :] if trailing is None else trailing
        return self.like.new_empty(*shape[:dim], rows, *trailing, dtype=dtype)

    def _check(self, tensor: Tensor, rows: int, width: int) -> None:
        if tensor.numel() != self.batch * rows * width or tensor.shape[self.dim] != rows:
            raise ValueError(
                f"expected {self.batch} × {rows} × {width} elements with the rows at dim "
                f"{self.dim}, got shape {tuple(tensor.shape)}"
            )
        if tensor.device != self.device:
            raise ValueError(f"expected a tensor on {self.device}, got one on {tensor.device}")

    def _fold(self, tensor: Tensor, width: int, contiguous_columns: bool) -> Tensor:
        # An expanded batch or row axis is dropped first, so that it is never written out.
        dim, strides = self.dim, tensor.stride()
        batch, rows = self.batch, tensor.shape[dim]
        if rows > 1 and strides[dim] == 0:
            tensor, rows = tensor.narrow(dim, 0, 1), 1
        if batch > 1 and all(strides[d] == 0 or tensor.shape[d] == 1 for d in range(dim)):
            tensor, batch = tensor[(0,) * dim], 1
        folded = tensor.reshape(batch, rows, width)
        if contiguous_columns and width > 1 and folded.stride(2) != 1:
            folded = folded.contiguous()
        self.held.append(folded)
        return folded

    @staticmethod
    def _strides(folded: Tensor) -> tuple[int, int, int]:
        batch, row, column = (
            stride if size > 1 else 0
            for size, stride in zip(folded.shape, folded.stride(), strict=True)
        )
        return batch, row, column
