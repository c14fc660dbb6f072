"""Turns tensors into the addresses and strides that native kernels take.

Every tensor's size, dtype and device is compared here with what the kernel is about to assume, so
that no mistake further up can become a read out of bounds. That a tensor has its memory
was seen where the call was found to be eager.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gnnreduce._base.reductions import EXTREMES, REDUCTIONS, STATISTICS
from gnnreduce._base.tensors import DTYPES, accumulator, resized

Matrix = tuple[int, int, int]  # address, batch stride, row stride
Ids = tuple[int, bool]  # address, whether int64

DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
REDUCTION_CODES = {name: code for code, name in enumerate(REDUCTIONS)}
Output = tuple[int, Matrix, int]  # reduction, value, address of the second result

NO_MATRIX: Matrix = (0, 0, 0)
NO_IDS: Ids = (0, False)


def ids_of(tensor: Tensor | None) -> Ids:
    return NO_IDS if tensor is None else (tensor.data_ptr(), tensor.dtype is torch.int64)


class Frame:
    """One kernel call on x: its batch and width, its results, and the copies that must outlive it.

    There is an uninitialised result of `rows` rows for each reduction, in `pairs` as
    `Backend.aggregate` returns them and in `outputs` as a kernel takes them.
    """

    def __init__(
        self,
        x: Tensor,
        dim: int,
        rows: int = 0,
        reductions: Sequence[str] = (),
        arg_dtype: torch.dtype | None = None,
    ) -> None:
        self.like, self.dim, self.arg_dtype = x, dim, arg_dtype
        self.shape = shape = tuple(x.shape)
        before, after = shape[:dim], shape[dim + 1 :]
        self.batch = prod(before) if dim else 1
        self.width = width = prod(after)
        self.held: list[Tensor] = []
        self.pairs: list[tuple[Tensor, Tensor | None]] = []
        self.outputs: list[Output] = []
        if not reductions:
            return
        shape = *before, rows, *after
        for name in reductions:
            extra = None
            if name in STATISTICS:
                value = x.new_empty(*shape, dtype=accumulator(x.dtype))
                extra = torch.empty_like(value)
            else:
                value = x.new_empty(*shape)
                if arg_dtype is not None and name in EXTREMES:
                    extra = x.new_empty(*shape, dtype=arg_dtype)
            self.pairs.append((value, extra))
            matrix = value.data_ptr(), rows * width, width
            second = 0 if extra is None else extra.data_ptr()
            self.outputs.append((REDUCTION_CODES[name], matrix, second))

    def read(self, tensor: Tensor, rows: int, width: int, dtype: torch.dtype) -> Matrix:
        """`tensor` as batch × rows × width with contiguous columns, copied only if need be."""
        if tensor.dtype is not dtype:
            tensor = tensor.to(dtype)
            self.held.append(tensor)
        if tensor is self.like:
            fits = rows == self.shape[self.dim] and width == self.width
        else:
            fits = tensor.numel() == self.batch * rows * width and tensor.shape[self.dim] == rows
            fits = fits and tensor.device == self.like.device
        if not fits:
            raise self._mismatch(tensor, rows, width)
        if tensor.is_contiguous():
            return tensor.data_ptr(), rows * width, width
        folded = self._fold(tensor, width, contiguous_columns=True)
        return folded.data_ptr(), *self._strides(folded)[:2]

    def read_index(self, index: Tensor, rows: int) -> tuple[Ids, tuple[int, int, int]]:
        """An index over batch × rows × width, and its three strides."""
        if [*index.shape] != resized(
            self.shape, self.dim, rows
        ) or index.device != self.like.device:
            raise self._mismatch(index, rows, self.width)
        if index.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"expected an int32 or int64 index, got {index.dtype}")
        folded = self._fold(index, self.width, contiguous_columns=False)
        return ids_of(folded), self._strides(folded)

    def new(self, rows: int, dtype: torch.dtype, trailing: Sequence[int] | None = None) -> Tensor:
        """An uninitialised result with this batch, and this width unless `trailing` is given."""
        shape, dim = self.shape, self.dim
        trailing = shape[dim + 1 :] if trailing is None else trailing
        return self.like.new_empty(*shape[:dim], rows, *trailing, dtype=dtype)

    def _mismatch(self, tensor: Tensor, rows: int, width: int) -> ValueError:
        return ValueError(
            f"expected {self.batch} × {rows} × {width} elements on {self.like.device} with the "
            f"rows at dim {self.dim}, got shape {tuple(tensor.shape)} on {tensor.device}"
        )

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
