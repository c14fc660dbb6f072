"""The work behind `SparseTensor`, on its plain tensors. TorchScript calls these as operators.

Entries are sorted by row. Within a row they are sorted by column too, unless the caller declared
another order to be sorted, as PyG does for edges that are in the order of time.
"""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from gnnreduce import _core
from gnnreduce._base import checks
from gnnreduce._base.checks import check_row_count, check_tensor
from gnnreduce._base.errors import BadIndexError, BadTypeError, BadValueError
from gnnreduce._base.memory import check_fits
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import pad_like
from gnnreduce.ops._script import scriptable
from gnnreduce.sparse import _structure

Entries = tuple[Tensor, Tensor, Tensor | None]

_COO = "Tensor row, Tensor col, Tensor? value"
_SHAPE = "int rows, int columns"
_ENTRIES = "(Tensor, Tensor, Tensor?)"


def id_vector(name: str, ids: Tensor, like: Tensor | None = None) -> Tensor:
    checks.check_index(name, ids, like)
    if ids.dim() != 1:
        raise BadValueError(f"{name} has shape {tuple(ids.shape)}; expected a 1-D tensor")
    # PyG's Index would send every later call through the dispatcher.
    return (ids.as_tensor() if hasattr(ids, "as_tensor") else ids).long().contiguous()


@scriptable("sparse_index_pair(str name, Tensor index) -> Tensor")
def index_pair(name: str, index: Tensor) -> Tensor:
    """A 2 × nnz index. Outside a script it may also come as a row and a column vector."""
    if isinstance(index, (tuple, list)) and len(index) == 2:
        row, col = (id_vector(f"{name}[{at}]", ids) for at, ids in enumerate(index))
        check_row_count(f"{name}[0]", row, len(col), f"element of {name}[1]")
        return torch.stack([row, col])
    checks.check_index(name, index)
    if index.dim() != 2 or len(index) != 2:
        raise BadValueError(f"{name} has shape {tuple(index.shape)}; expected (2, entries)")
    return index


def of_scipy(matrix: Any) -> tuple[Tensor, Tensor]:
    """Copies of a SciPy matrix's index and values."""
    listed = matrix.tocoo()
    ends = [torch.tensor(ids, dtype=torch.int64) for ids in (listed.row, listed.col)]
    return torch.stack(ends), torch.tensor(listed.data)


@scriptable("sparse_values(Tensor? value, Tensor col) -> Tensor?")
def checked_values(value: Tensor | None, col: Tensor) -> Tensor | None:
    if value is None:
        return None
    check_tensor("value", value, col)
    if value.dim() == 0:
        raise BadValueError("value has no dims; expected a row for each entry")
    check_row_count("value", value, len(col), "entry")
    return value.contiguous()


@scriptable(
    "sparse_entries(Tensor? row, Tensor? rowptr, Tensor? col, Tensor? value, int? rows, "
    "int? columns, bool is_sorted) -> (Tensor?, Tensor?, Tensor, Tensor?, int, int, bool)"
)
def checked_entries(
    row: Tensor | None,
    rowptr: Tensor | None,
    col: Tensor | None,
    value: Tensor | None,
    rows: int | None,
    columns: int | None,
    is_sorted: bool,
) -> tuple[Tensor | None, Tensor | None, Tensor, Tensor | None, int, int, bool]:
    """A constructor's arguments, checked and sorted, and whether their order was kept."""
    if col is None or (row is None and rowptr is None):
        raise BadTypeError("a SparseTensor needs col, and either row or rowptr")
    col = id_vector("col", col)
    value = checked_values(value, col)
    columns = _core.size_of(col) if columns is None else checks.size("sparse_sizes", columns)
    rows = None if rows is None else checks.size("sparse_sizes", rows)
    if row is not None:
        row = id_vector("row", row, col)
        check_row_count("row", row, len(col), "element of col")
    if rowptr is not None:
        rowptr = id_vector("rowptr", rowptr, col)
        _core.check_pointers("rowptr", rowptr, len(col))
        if rows not in (None, len(rowptr) - 1):
            raise BadValueError(
                f"rowptr has {len(rowptr)} pointers; expected {rows + 1}, for {rows} rows"
            )
        rows = len(rowptr) - 1
    elif rows is None:
        rows = _core.size_of(row)  # type: ignore[arg-type]
    order = None
    if is_sorted:
        _core.in_range(col, columns, "col")
        if row is not None:
            _core.check_sorted_ids("row", row, rows)
    else:
        row = to_ids(rowptr, len(col)) if row is None else row  # type: ignore[arg-type]
        row, col, order = _core.sort_entries(row, col, (rows, columns))
        value = value if order is None else take_values(value, order)
    return row, rowptr, col, value, rows, columns, order is None


@scriptable("sparse_take(Tensor values, Tensor positions) -> Tensor")
def take(values: Tensor, positions: Tensor) -> Tensor:
    return _core.take(values, positions)


def take_values(value: Tensor | None, positions: Tensor) -> Tensor | None:
    return None if value is None else take(value, positions)


@scriptable("sparse_pointers(Tensor ids, int size) -> Tensor")
def to_pointers(ids: Tensor, size: int) -> Tensor:
    size = checks.size("the number of rows", size)
    check_fits("the matrix would have {} row pointers", size + 1, 8, ids.device)
    return _core.ids_to_pointers("row", id_vector("row", ids), size)


@scriptable("sparse_ids(Tensor pointers, int entries) -> Tensor")
def to_ids(pointers: Tensor, entries: int) -> Tensor:
    return _core.pointers_to_ids("rowptr", id_vector("rowptr", pointers), int(entries))


@scriptable("sparse_by_column(Tensor col, int columns) -> (Tensor, Tensor)")
def by_column(col: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """The column pointers, and the entries in the order of their columns."""
    check_fits("the matrix would have {} column pointers", columns + 1, 8, col.device)
    return _core.group_ids("col", col, columns)


@scriptable(f"sparse_coalesced({_COO}, {_SHAPE}, str reduce) -> {_ENTRIES}")
def coalesced(
    row: Tensor, col: Tensor, value: Tensor | None, rows: int, columns: int, reduce: str
) -> Entries:
    """Entries in any order, sorted and with those at the same coordinates reduced to one."""
    checks.reduction(reduce)
    row, col, order = _core.sort_entries(row, col, (rows, columns))
    value = value if order is None else take_values(value, order)
    firsts = _structure.is_first_of_run(row, col).nonzero().view(-1)
    if len(firsts) == len(row):
        return row, col, value
    if value is not None:
        runs = _core.pointers_to_ids("runs", _closed(firsts, len(row)), len(row))
        value = _reduced(_core.uncached_plan(runs, len(firsts)), value, reduce)
    return take(row, firsts), take(col, firsts), value


def _closed(starts: Tensor, end: int) -> Tensor:
    return torch.cat([starts, starts.new_full((1,), end)])


def _reduced(plan: Plan, value: Tensor, reduce: str) -> Tensor:
    if value.dtype == torch.bool:
        return _reduced(plan, value.long(), reduce).bool()
    if value.is_complex():
        checks.check_choice("reduce", reduce, ("sum", "add", "mean"))
        return torch.view_as_complex(_reduced(plan, torch.view_as_real(value), reduce))
    return _core.reduce_one(plan, value, 0, checks.reduction(reduce))


@scriptable("sparse_reduce(Tensor value, Tensor ids, int size, str reduce) -> Tensor")
def reduce_by(value: Tensor, ids: Tensor, size: int, reduce: str) -> Tensor:
    """The values of each row or column, which `ids` name."""
    if value.dtype == torch.bool:
        value = value.long()
    return _reduced(_core.index_plan(ids, size, "edge_index"), value, reduce)


@scriptable("sparse_ids_below(str name, Tensor ids, int size, Tensor like) -> Tensor")
def ids_below(name: str, ids: Tensor, size: int, like: Tensor) -> Tensor:
    return _structure.checked_ids(name, ids, size, like)


@scriptable("sparse_mask_ids(Tensor mask, int size) -> Tensor")
def mask_ids(mask: Tensor, size: int) -> Tensor:
    check_tensor("mask", mask)
    if mask.dtype not in (torch.bool, torch.uint8):
        raise BadTypeError(f"mask has dtype {mask.dtype}; expected bool")
    if mask.shape != (size,):
        raise BadIndexError(f"mask has shape {tuple(mask.shape)}; expected ({size},)")
    return mask.nonzero().view(-1)


@scriptable("sparse_select_rows(Tensor rowptr, Tensor ids) -> (Tensor, Tensor, Tensor)")
def select_rows(rowptr: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _structure.select_rows(rowptr, ids)


@scriptable(f"sparse_set_diag({_COO}, {_SHAPE}, Tensor? values, int k) -> {_ENTRIES}")
def set_diag(
    row: Tensor,
    col: Tensor,
    value: Tensor | None,
    rows: int,
    columns: int,
    values: Tensor | None,
    k: int,
) -> Entries:
    shape, k = (rows, columns), checks.integer("k", k)
    row, col, positions = _structure.with_diagonal(row, col, shape, k)
    if value is None:
        return row, col, None
    size = len(_structure.diagonal_rows(shape, k)), *value.shape[1:]
    if values is None or isinstance(values, Number):
        values = value.new_tensor(1 if values is None else values)
    check_tensor("values", values)
    if not _expands(values, size):
        raise BadValueError(f"values has shape {tuple(values.shape)}; expected {size}")
    return row, col, take(torch.cat([value, values.to(value).expand(size)]), positions)


def _expands(given: Tensor, shape: Sequence[int]) -> bool:
    return _broadcasts(given, shape) and torch.broadcast_shapes(given.shape, shape) == shape


def _broadcasts(given: Tensor, shape: Sequence[int]) -> bool:
    pairs = zip(given.shape[::-1], shape[::-1], strict=False)
    return given.dim() <= len(shape) and all(own in (1, size) or size == 1 for own, size in pairs)


@scriptable(f"sparse_to_dense({_COO}, {_SHAPE}, ScalarType? dtype) -> Tensor")
def to_dense(
    row: Tensor,
    col: Tensor,
    value: Tensor | None,
    rows: int,
    columns: int,
    dtype: torch.dtype | None,
) -> Tensor:
    """As in torch_sparse, the last of the entries at the same coordinates gives the value."""
    if value is None:
        value = torch.ones(len(col), dtype=dtype, device=col.device)
    cells = rows * columns * value.shape[1:].numel()
    check_fits("the dense matrix would have {} elements", cells, value.itemsize, col.device)
    row, col, value = last_of_repeats(row, col, value, rows, columns)
    return value.new_zeros(rows, columns, *value.shape[1:]).index_put_((row, col), value)


@scriptable(
    f"sparse_last(Tensor row, Tensor col, Tensor value, {_SHAPE}) -> (Tensor, Tensor, Tensor)"
)
def last_of_repeats(
    row: Tensor, col: Tensor, value: Tensor, rows: int, columns: int
) -> tuple[Tensor, Tensor, Tensor]:
    places = torch.arange(len(col), device=col.device)
    row, col, last = coalesced(row, col, places, rows, columns, "max")
    return row, col, value if last is places else take(value, last)  # type: ignore[arg-type]


@scriptable(f"sparse_along_vector({_COO}, {_SHAPE}, Tensor other) -> Tensor")
def along_vector(
    row: Tensor, col: Tensor, value: Tensor | None, rows: int, columns: int, other: Tensor
) -> Tensor:
    """A column or a row vector's element at each entry."""
    check_tensor("other", other, col)
    if other.shape[:2] not in ((rows, 1), (1, columns)):
        raise BadValueError(
            f"other has shape {tuple(other.shape)}; expected ({rows}, 1) or (1, {columns})"
        )
    ids, size = (row, rows) if other.shape[:2] == (rows, 1) else (col, columns)
    elements = _core.gather(_core.index_plan(ids, size, "edge_index"), other.flatten(0, 1))
    return elements if value is None else pad_like(elements, value)


@scriptable("sparse_combine(Tensor? value, Tensor other, bool adds, bool in_place) -> Tensor")
def combine(value: Tensor | None, other: Tensor, adds: bool, in_place: bool) -> Tensor:
    """Sums or products, where no values count as ones. Floating-point values keep their dtype.

    `in_place` writes to the values only if they can hold the result.
    """
    check_tensor("other", other)
    if value is None:
        return other + 1 if adds else other
    if not _broadcasts(other, value.shape):
        raise BadValueError(f"other has shape {tuple(other.shape)}; expected {tuple(value.shape)}")
    if value.is_floating_point() and not other.is_complex():
        other = other.to(value.dtype)
    if in_place and torch.result_type(value, other) == value.dtype and _expands(other, value.shape):
        return value.add_(other) if adds else value.mul_(other)
    return value + other if adds else value * other


@scriptable(
    f"sparse_shared(Tensor row, Tensor col, Tensor value, {_SHAPE}) -> (Tensor, Tensor, Tensor)"
)
def products_of_shared(
    row: Tensor, col: Tensor, value: Tensor, rows: int, columns: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Of two coalesced matrices laid end to end: where both have an entry, and the products."""
    row, col, order = _core.sort_entries(row, col, (rows, columns))
    value = value if order is None else take(value, order)
    second = _structure.is_first_of_run(row, col).logical_not_().nonzero().view(-1)
    return take(row, second), take(col, second), take(value, second - 1) * take(value, second)


def _operands(
    rowptr: Tensor, col: Tensor, value: Tensor | None, other: Tensor
) -> tuple[Plan, Tensor | None, int]:
    checks.check_rows("other", other, col)
    dim = max(other.dim() - 2, 0)
    plan = _core.compressed_plan(rowptr, col, other.shape[dim])
    if value is not None:
        if value.shape != col.shape:
            raise BadValueError(
                f"the matrix has values of shape {tuple(value.shape)}; a product needs one number "
                "for each entry"
            )
        # A 16-bit product keeps the digits of float32 weights.
        keeps = other.is_floating_point() and value.dtype == torch.float32 and other.itemsize < 4
        value = value if keeps else value.to(other.dtype)
        value = value.expand(*other.shape[:dim], -1) if dim else value
    return plan, value, dim


@scriptable(
    "sparse_spmm(Tensor rowptr, Tensor col, Tensor? value, Tensor other, str reduce) -> Tensor"
)
def spmm(rowptr: Tensor, col: Tensor, value: Tensor | None, other: Tensor, reduce: str) -> Tensor:
    """`other` is (..., columns, width), or a vector."""
    plan, weight, dim = _operands(rowptr, col, value, other)
    return _core.reduce_one(plan, other, dim, checks.reduction(reduce), weight)


@scriptable(
    "sparse_spmm_extreme(Tensor rowptr, Tensor col, Tensor? value, Tensor other, str reduce)"
    " -> (Tensor, Tensor)"
)
def spmm_extreme(
    rowptr: Tensor, col: Tensor, value: Tensor | None, other: Tensor, reduce: str
) -> tuple[Tensor, Tensor]:
    """A min or max, and the entry that won: the number of entries in an empty row."""
    value = other.new_ones(len(col)) if value is None else value
    plan, weight, dim = _operands(rowptr, col, value, other)
    return _core.extreme(plan, other, dim, reduce, weight)


@scriptable(
    "sparse_spspmm(Tensor rowptr, Tensor col, Tensor? value, Tensor other_rowptr, "
    f"Tensor other_col, Tensor? other_value, int columns) -> {_ENTRIES}"
)
def spspmm(
    rowptr: Tensor,
    col: Tensor,
    value: Tensor | None,
    other_rowptr: Tensor,
    other_col: Tensor,
    other_value: Tensor | None,
    columns: int,
) -> Entries:
    check_tensor("other", other_col, col)
    for each in value, other_value:
        if each is not None:
            checks.check_real("value", each)
            if each.dim() != 1:
                raise BadValueError("a product of two sparse matrices needs scalar values in both")
    factors = (rowptr, col, value), (other_rowptr, other_col, other_value)
    return _core.sparse_product(*factors, columns)


@scriptable("sparse_check(bool holds, str message) -> ()")
def require(holds: bool, message: str) -> None:
    if not holds:
        raise BadValueError(message)
