"""The product of two sparse matrices, in memory that is proportional to its result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from gnnreduce._backends import CPU, backend_for
from gnnreduce._backends.products import BlockedProduct, CompressedRows, NativeProduct
from gnnreduce._base.memory import check_fits, fits
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._base.ranges import ranges, sizes_of, starts_of
from gnnreduce._base.tensors import accumulator, common_dtype
from gnnreduce._core.planning.compressed import check_pointers, take
from gnnreduce._core.planning.plans import in_range, uncached_plan
from gnnreduce._core.primitives.sums import segment_sum

Product = NativeProduct | BlockedProduct
# Row pointers, columns, and scalar values or None for ones.
Matrix = tuple[Tensor, Tensor, Tensor | None]

# What an entry of the result takes, with its row and its value.
_ENTRY_BYTES = 20
_SAMPLED_ROWS = 256


def sparse_product(a: Matrix, b: Matrix, width: int) -> Matrix:
    """A @ B, with sorted rows, where B has `width` columns. It has values if either factor does."""
    left, right = _own_copy(a, len(b[0]) - 1), _own_copy(b, width)
    names = None
    if width > 4 * len(right.columns) + 2**16:  # The kernels take memory for each column.
        names, columns = right.columns.unique(return_inverse=True)
        right, width = right._replace(columns=columns), len(names)
    is_native = is_eager(a[2], b[2]) and backend_for(a[1].device) is CPU
    product = (NativeProduct if is_native else BlockedProduct)(left, right, width)
    _check_estimate(product)
    indptr = product.count()
    check_fits("the product has {} entries", int(indptr[-1]), _ENTRY_BYTES, indptr.device)
    columns, values = product.fill(indptr), None
    if given := [each for each in (a[2], b[2]) if each is not None]:
        dtype = common_dtype(*given)
        known = [
            indptr.new_ones(len(ids), dtype=accumulator(dtype))
            if each is None
            else each.to(accumulator(dtype))
            for _, ids, each in (a, b)
        ]
        result = CompressedRows(indptr, columns)
        if is_differentiated(*known):  # The caller may write to what it gets.
            result = CompressedRows(indptr.clone(), columns.clone())
        values = _contract(product, result, 2, known).to(dtype)
    return indptr, columns if names is None else take(names, columns), values


def _own_copy(matrix: Matrix, width: int) -> CompressedRows:
    indptr, columns = (
        ids.to(torch.int64, memory_format=torch.contiguous_format, copy=True) for ids in matrix[:2]
    )
    check_pointers("rowptr", indptr, len(columns))
    return CompressedRows(indptr, in_range(columns, width, "col"))


def _check_estimate(product: Product) -> None:
    """Counting a result that is far too large takes long, so some rows are counted first. They are
    drawn in proportion to their terms."""
    a, b, device = product.a, product.b, product.a.indptr.device
    if fits(min(product.terms, product.rows * product.width) * _ENTRY_BYTES, device):
        return
    before = starts_of(sizes_of(b.indptr, a.columns))[a.indptr]
    marks = torch.arange(_SAMPLED_ROWS, device=device) * (product.terms // _SAMPLED_ROWS)
    rows, repeats = (torch.searchsorted(before, marks, right=True) - 1).unique(return_counts=True)
    some = CompressedRows(starts_of(sizes_of(a.indptr, rows)), a.columns[ranges(a.indptr, rows)[0]])
    shares = type(product)(some, b, product.width).count().diff() / sizes_of(before, rows)
    estimate = float((shares * repeats).sum()) / _SAMPLED_ROWS * product.terms
    if not fits(estimate * _ENTRY_BYTES / 2, device):
        check_fits("the product would have about {} entries", estimate, _ENTRY_BYTES, device)


def _contract(product: Product, c: CompressedRows, unknown: int, known: Sequence[Tensor]) -> Tensor:
    """The values of A, B or C (0, 1 or 2) from the other two's: each is the sum, over its terms, of
    their products. For C that is the product, and for a factor it is its gradient."""
    if is_eager(*known):
        return _Contraction.apply(product, c, unknown, *known)
    return _in_blocks(BlockedProduct(product.a, product.b, product.width), c, unknown, known)


def _in_blocks(
    product: BlockedProduct, c: CompressedRows, unknown: int, known: Sequence[Tensor]
) -> Tensor:
    size = len((product.a, product.b, c)[unknown].columns)
    parts, summed = [known[0][:0]], known[0].new_zeros(0 if unknown == 2 else size)
    for block in product.blocks():
        stretch, of_c = product.places(c, block)
        if unknown == 2:
            terms = take(known[0], block.of_a) * take(known[1], block.of_b)
            parts.append(segment_sum(uncached_plan(of_c, stretch.stop - stretch.start), terms))
        else:
            own, other = (block.of_b, block.of_a) if unknown else (block.of_a, block.of_b)
            terms = take(known[0], other) * take(known[1][stretch], of_c)
            summed = summed + segment_sum(uncached_plan(own, size), terms)
    return torch.cat(parts) if unknown == 2 else summed


class _Contraction(Function):
    @staticmethod
    def forward(ctx: Any, product: Product, c: CompressedRows, unknown: int, *known: Any) -> Tensor:
        ctx.job = product, c, unknown
        ctx.save_for_backward(*known)
        ctx.save_for_forward(*known)
        if isinstance(product, NativeProduct):
            return product.contract(c, unknown, known)
        return _in_blocks(product, c, unknown, known)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        product, c, unknown = ctx.job
        values = list(ctx.saved_tensors)
        values.insert(unknown, grad)
        given = [matrix for matrix in range(3) if matrix != unknown]
        grads = [
            _contract(product, c, matrix, values[:matrix] + values[matrix + 1 :]) if needs else None
            for matrix, needs in zip(given, ctx.needs_input_grad[3:], strict=True)
        ]
        return None, None, None, *grads

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        (first, second), (of_first, of_second) = ctx.saved_tensors, tangents[3:]
        product, c, unknown = ctx.job
        contract = partial(_contract, product, c, unknown)
        return contract((of_first, second)) + contract((first, of_second))
