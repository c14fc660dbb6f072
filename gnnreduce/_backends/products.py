"""The product of two sparse matrices: by csrc/sparse on the CPU, and elsewhere in blocks of rows.

A *term* is a pair of an entry of A and an entry of B that meet. There may be far more terms than
entries of the result, so they never all exist at once.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.extension import NATIVE
from gnnreduce._base.ranges import sizes_of, starts_of

_BLOCK_TERMS = 2**24


class CompressedRows(NamedTuple):
    """Checked, contiguous int64 pointers and columns."""

    indptr: Tensor
    columns: Tensor


class Factors:
    """The patterns of A and B, which has `width` columns."""

    def __init__(self, a: CompressedRows, b: CompressedRows, width: int) -> None:
        self.a, self.b, self.width, self.rows = a, b, width, len(a.indptr) - 1
        self.terms = int(b.indptr.diff().index_select(0, a.columns).sum())


class NativeProduct(Factors):
    def count(self) -> Tensor:
        """The pointers of the result."""
        indptr = torch.empty_like(self.a.indptr)
        NATIVE.count_product(self._job(CompressedRows(indptr, indptr[:0])))
        return indptr

    def fill(self, indptr: Tensor) -> Tensor:
        """Its columns, which rise along each row."""
        columns = indptr.new_empty(int(indptr[-1]))
        NATIVE.fill_product(self._job(CompressedRows(indptr, columns)))
        return columns

    def contract(self, c: CompressedRows, unknown: int, known: Sequence[Tensor]) -> Tensor:
        """See `contract_product` in csrc/sparse/product.h."""
        values = [each.contiguous() for each in known]
        blank = values[0].new_empty(len((self.a, self.b, c)[unknown].columns))
        values.insert(unknown, blank if unknown == 2 else blank.zero_())
        kernel = getattr(NATIVE, f"contract_{str(values[0].dtype).removeprefix('torch.')}")
        kernel(self._job(c), unknown, [each.data_ptr() for each in values])
        return values[unknown]

    def _job(self, c: CompressedRows) -> tuple[Any, ...]:
        addresses = [each.data_ptr() for each in (*self.a, *self.b, *c)]
        return self.rows, self.width, self.terms, addresses


class TermBlock(NamedTuple):
    """The terms of some rows: each one's entry of A and of B, and row * width + column."""

    first: int
    last: int
    of_a: Tensor
    of_b: Tensor
    keys: Tensor


class BlockedProduct(Factors):
    def count(self) -> Tensor:
        counts = torch.zeros_like(self.a.indptr[1:])
        for block in self.blocks():
            rows = block.keys.unique() // self.width
            counts[block.first : block.last] = rows.bincount(minlength=block.last - block.first)
        return starts_of(counts)

    def fill(self, indptr: Tensor) -> Tensor:
        columns = indptr.new_empty(int(indptr[-1]))
        for block in self.blocks():
            columns[indptr[block.first] : indptr[block.last]] = block.keys.unique() % self.width
        return columns

    def places(self, c: CompressedRows, block: TermBlock) -> tuple[slice, Tensor]:
        """The block's stretch of the result's entries, and each term's place in that stretch."""
        indptr = c.indptr[block.first : block.last + 1]
        stretch = slice(int(indptr[0]), int(indptr[-1]))
        keys = torch.repeat_interleave(indptr.diff()) * self.width + c.columns[stretch]
        return stretch, torch.searchsorted(keys, block.keys)

    def blocks(self) -> Iterator[TermBlock]:
        """Rows are counted from the block's first."""
        a, b = self.a, self.b
        lengths = sizes_of(b.indptr, a.columns)
        before = starts_of(lengths)
        marks = torch.arange(0, max(self.terms, 1), _BLOCK_TERMS, device=before.device)
        cuts = torch.searchsorted(before[a.indptr], marks).tolist()
        for first, last in pairwise(sorted({*cuts, self.rows})):
            start, end = int(a.indptr[first]), int(a.indptr[last])
            owner = torch.repeat_interleave(lengths[start:end])
            shift = b.indptr[a.columns[start:end]] - before[start:end] + before[start]
            of_b = torch.arange(len(owner), device=owner.device) + shift[owner]
            rows = torch.repeat_interleave(a.indptr[first : last + 1].diff())[owner]
            yield TermBlock(first, last, owner + start, of_b, rows * self.width + b.columns[of_b])
