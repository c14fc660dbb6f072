"""An adjacency matrix as a table. The cell in row i and column j is an edge from i to j."""

import re
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.ends import OTHERS, WEIGHTS, ends_by_name, is_blank, numbered_pair
from gnnreduce.datasets._raw import RawGraph, between, numbered_ids
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.delimited import Delimited
from gnnreduce.datasets._tables.first_row import counts_rows, is_numbering
from gnnreduce.datasets._tables.ids import positions_in
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, as_text, plain_name

# Up to this width, rows of numbers may as well be edges with a weight and a time.
_WIDEST_LIST = 4
_LONG = 1000
_TOTAL = re.compile(r"(grand )?(totals?|sum|all):?", re.I)


@dataclass
class _Grid:
    """One way to take a table: its cells, and the names of its rows and columns if it has them."""

    cells: Table
    rows: list[str] | None
    columns: list[str] | None
    corner: str | None = None

    @property
    def is_square(self) -> bool:
        return len(self.cells) == len(self.cells.columns)

    @cached_property
    def has_row_names(self) -> bool:
        """1, 2, 3 only count the rows, unless the corner says what they are, as in a crosstab."""
        is_titled = plain_name(self.corner or "") not in OTHERS
        return bool(self.rows) and (is_titled or not counts_rows(self.rows or []))

    @cached_property
    def shares_names(self) -> bool:
        """Whether the rows and the columns name the same nodes."""
        if self.rows is None or self.columns is None:
            return False
        rows, columns = set(self.rows), set(self.columns)
        # Fractions or repeats are the first row of a symmetric matrix with an empty diagonal.
        are_ids = len(rows) == len(self.rows) and not any("." in name for name in rows)
        if not are_ids and all(looks_numeric(name) for name in rows if name):
            return False
        if rows == columns:  # pandas numbers the rows and columns of a list, too.
            return not is_numbering(self.rows) or len(rows) > _WIDEST_LIST
        # A crosstab has no row for a node that is never a source.
        common = [name for name in rows & columns if not looks_numeric(name)]
        is_one_each = len(rows) == len(self.rows)
        return is_one_each and len(common) > 1 and 2 * len(common) >= min(len(rows), len(columns))

    @property
    def is_of_one_kind(self) -> bool:
        """Whether it is a square with at most one list of names."""
        return self.is_square and not (self.has_row_names and self.columns)

    @property
    def may_be_a_matrix(self) -> bool:
        names = self.columns or []
        if any(plain_name(name) in WEIGHTS + OTHERS for name in names if len(name) > 1):
            return False
        # `user1,user2,since` is a list, but `V1,V2,V3` and `A,B,C` are not.
        if len(names) <= _WIDEST_LIST and numbered_pair(names) and len({*map(len, names)}) > 1:
            return False
        is_distinct = all(len(set(own)) == len(own) for own in (names, self.rows or []))
        return is_distinct and (len(self.cells.columns) > 2 or (self.has_row_names and bool(names)))


def read_adjacency(parsed: Delimited, request: Request) -> RawGraph | None:
    """None unless the table is a matrix and could hardly be a list of edges."""
    width = len(parsed.first_row)
    # A long and narrow table is not searched, unless it may have two kinds of node.
    is_long = width <= _WIDEST_LIST + 1 and len(parsed.body) > _LONG
    if width < 3 or not len(parsed.body) or (is_long and not request.two_kinds()):
        return None
    for grid in _grids(parsed, request):
        if len(grid.cells) and (grid.shares_names or grid.may_be_a_matrix):
            values = _values(grid.cells, request, strict=grid.shares_names)
            if values is not None and (grid.shares_names or _is_matrix(grid, values, request)):
                return _to_graph(grid, values, request)
    # On a sheet, a matrix often stands to the right of empty columns.
    body = parsed.body
    margin = next((i for i in range(width) if parsed.first_row[i] or not is_blank(body, i)), 0)
    if not margin:
        return None
    body = _narrowed(body, slice(margin, None))
    return read_adjacency(replace(parsed, first_row=parsed.first_row[margin:], body=body), request)


def read_typed_adjacency(table: Table, request: Request) -> RawGraph | None:
    """As `read_adjacency`, for a table of Parquet."""
    is_long = len(table) > max(_LONG, 2 * len(table.names)) and not request.two_kinds()
    if is_long or names_a_list(request) or ends_by_name(table.names):
        return None
    names, columns = table.names, table.columns
    is_text = ["string" in str(column.type) for column in columns]
    if not names[-1] or (is_text[-1] and not is_text[0]):  # pandas writes its index last.
        names, columns = names[-1:] + names[:-1], columns[-1:] + columns[:-1]
    body = replace(table, names=names, columns=columns, locate=lambda row: table.locate(row - 1))
    return read_adjacency(Delimited([], names, body, underlined=True), request)


def names_a_list(request: Request) -> bool:
    """Whether the options name a column that only a list of edges has."""
    return any((request.source, request.weight, request.graph, request.remembered("source")))


def _narrowed(table: Table, columns: slice) -> Table:
    return replace(table, names=table.names[columns], columns=table.columns[columns])


def _grids(parsed: Delimited, request: Request) -> list[_Grid]:
    if parsed.is_short:
        parsed = parsed.with_row_names()
    first, grids = parsed.first_row, []
    corner = first[0]
    is_header = parsed.underlined or not all(_is_value(cell, request) for cell in first[1:])
    is_crosstab = _heads_numbered_columns(parsed)
    is_header = is_header or is_crosstab or (not corner and counts_rows(first[1:]))
    for has_header in (False, True) if request.header is None else (request.header,):
        if is_header and not has_header and not (is_crosstab and request.header is False):
            continue
        table = parsed.table(has_header)
        # A separator at the end of each line makes a column of nothing.
        if not first[-1] and len(table) != len(first) and is_blank(table, len(first) - 1):
            table = _narrowed(table, slice(-1))
        table = table.tidy()
        header = table.names if has_header else None
        rows = table.columns[0].to_pylist()
        is_one_wider = len(table) == len(table.names) - 1 >= _WIDEST_LIST
        if not looks_numeric(corner) and (has_header or corner):
            columns = header and _as_in_rows(header[1:], rows)
            grids.append(_Grid(_narrowed(table, slice(1, None)), rows, columns, corner))
        elif is_one_wider and not has_header and all(map(str.isdecimal, rows)):
            grids.append(_Grid(_narrowed(table, slice(1, None)), rows, None))
        may_lack_names = (corner and not is_crosstab) or not has_header
        if may_lack_names and all(_is_value(cell, request) for cell in rows[:100]):
            grids.append(_Grid(table, None, header))
    # A first row or column of numbers may be names or values, so the likelier goes first.
    return sorted(grids, key=lambda grid: (not grid.shares_names, not grid.is_square))


def _heads_numbered_columns(parsed: Delimited) -> bool:
    """Whether the first row is a word and rising ids, as in a crosstab, and not a node's edges."""
    corner, *ids = parsed.first_row
    if not corner or looks_numeric(corner) or len(ids) < 3 or not all(map(str.isdecimal, ids)):
        return False
    may_be_a_hub = ids[0] == "0" and len(ids) == len(parsed.body) + 1
    if may_be_a_hub and not looks_numeric(as_text(parsed.body.columns[0][:1])[0].as_py()):
        return False
    return all((len(a), a) < (len(b), b) for a, b in pairwise(ids))


def _as_in_rows(columns: list[str], rows: list[str]) -> list[str]:
    """The names of the columns, undoing what R does to them: `Ann Lee` to `Ann.Lee`, 7 to `X7`."""
    if len(columns) != len(rows) or set(columns) == set(rows):
        return columns
    pairs = zip(map(plain_name, columns), map(plain_name, rows), strict=True)
    return rows if all(column in (row, "x" + row) for column, row in pairs) else columns


def _without_totals(grid: _Grid, values: np.ndarray, request: Request) -> tuple[_Grid, np.ndarray]:
    for side in ("rows", "columns"):
        names, filled = getattr(grid, side), np.nan_to_num(values)
        if names and _TOTAL.fullmatch(names[-1]) and np.allclose(filled[:-1].sum(0), filled[-1]):
            request.notes.append(f"left out the sums in {grid.cells.path.name}, {names[-1]!r}")
            grid, values = copy(grid), values[:-1]
            setattr(grid, side, names[:-1])
        values = values.T
    return grid, values


def _is_value(cell: str, request: Request) -> bool:
    words = ("", "true", "false", *map(str.lower, request.missing))
    return looks_numeric(cell) or cell.lower() in words


def _values(table: Table, request: Request, strict: bool) -> np.ndarray | None:
    """The matrix, with NaN for an empty cell. None or an error if a cell holds something else."""
    height = len(table)
    if not strict and not all(_is_value(c[0].as_py(), request) for c in table.columns[:5]):
        return None
    # As one column, since ten thousand short ones cost more than their cells do.
    cells = pa.chunked_array([c for column in table.columns for c in column.chunks], pa.string())
    whole = Table(
        table.path, ["matrix"], [cells], lambda i: table.locate(i % height), table.decimal
    )
    distinct = whole.cells(0, request.missing).dictionary_encode()
    words = pc.utf8_lower(distinct.dictionary)
    words = pc.if_else(
        pc.equal(words, "true"), "1", pc.if_else(pc.equal(words, "false"), "0", words)
    )
    codes = distinct.indices.fill_null(len(words)).to_numpy()
    whole.locate = lambda word: table.locate(int((codes == word).argmax()) % height)
    numbers = whole.numbers(0, words)
    if (bad := ~(np.abs(numbers) <= np.finfo(np.float32).max)).any():
        if not strict:
            return None
        word = int(bad.argmax())
        raise whole.error(
            word, f"{quoted([distinct.dictionary[word]])} in the matrix is no finite number"
        )
    return np.append(numbers, np.nan)[codes].reshape(-1, height).T


def _is_matrix(grid: _Grid, values: np.ndarray, request: Request) -> bool:
    """Judges by the values, where the names do not tell."""
    filled, path = np.nan_to_num(values), grid.cells.path
    is_binary, is_wide = np.isin(filled, (0, 1)).all(), values.shape[1] > _WIDEST_LIST
    is_sparse = (filled == 0).mean() > 0.25
    if not grid.is_of_one_kind:
        has_names = grid.has_row_names and bool(grid.columns) and values.shape[1] > 2
        looks_so = is_binary or ((is_wide or has_names) and (is_sparse or grid.corner == ""))
        if looks_so and grid.has_row_names and request.two_kinds() is None:
            raise DatasetError(
                f"{path}: seems to be a matrix whose rows and columns are different nodes; pass "
                "--bipartite, or --no-bipartite if equal names are the same node, or name the ends "
                "of a list of edges with --source and --target"
            )
        if request.two_kinds() is False:
            return bool(looks_so and has_names)
        return bool(looks_so and request.two_kinds())
    diagonal, is_symmetric = filled.diagonal(), np.array_equal(filled, filled.T)
    is_hollow = not diagonal.any()
    if is_binary or (is_hollow and is_symmetric):
        return True
    # A crosstab with one row more than columns is square together with the ids of its rows.
    first = filled[:, 0]
    rises = (np.diff(first) > 0).all() and not (first % 1).any() and not is_symmetric
    if rises and grid.rows is None and grid.columns and (is_wide or not is_hollow):
        return False
    if is_wide:
        return is_hollow or is_symmetric or is_sparse or grid.columns is None
    looks_so = is_hollow or (is_symmetric and (diagonal == diagonal[0]).all())
    # Only bare rows would be read as a list, and no list has fractions for its ends.
    is_bare = grid.rows is None and (grid.columns is None or looks_numeric(grid.columns[0]))
    if looks_so and is_bare and not (filled[:, :2] % 1).any():
        raise DatasetError(
            f"{path}: may be an adjacency matrix or a list of edges; put the names of the nodes "
            "above a matrix, or pass --source 1 --target 2"
        )
    return bool(looks_so)


def _to_graph(grid: _Grid, values: np.ndarray, request: Request) -> RawGraph:
    is_numbered = grid.is_of_one_kind and not grid.shares_names
    grid, values = _without_totals(grid, values, request)
    path, (height, width) = grid.cells.path, values.shape
    for names in (grid.rows or [], grid.columns or []):
        if len(set(names) - {""}) < len(names):
            raise DatasetError(f"{path}: each row and column of the matrix needs a name of its own")
    source, target = np.nonzero(np.nan_to_num(values))
    weight = values[source, target] if (values[source, target] != 1).any() else None
    rows = pa.array(grid.rows) if grid.rows else numbered_ids(height)
    columns = pa.array(grid.columns) if grid.columns else numbered_ids(width)
    what = f"read {path.name} as a {height:,} × {width:,} adjacency matrix"
    if request.two_kinds():
        request.notes.append(f"{what}: ids start with 'row ' or 'column '")
        return between(rows, columns, source, target, weight)
    request.notes.append(what)
    if is_numbered:
        rows = columns = columns if grid.columns else rows
    ids = pc.unique(pa.concat_arrays([rows, columns]))
    if len(ids) > min(height, width):
        lone = ids.filter((positions_in(ids, rows) < 0) | (positions_in(ids, columns) < 0))
        request.notes.append(
            f"{path.name} has only a row or only a column for {counted(len(lone), 'node')} "
            f"({quoted(lone)}); check that none is misspelled or cut off"
        )
    source, target = positions_in(rows, ids)[source], positions_in(columns, ids)[target]
    # People fill in one triangle, and leave the other empty, for ties that go both ways.
    empty = np.isnan(values)
    is_half = rows.equals(columns) and any(
        empty[side].all() and not empty.T[side].any()
        for side in (np.tri(height, k=-1, dtype=bool), ~np.tri(height, dtype=bool))
    )
    matrix = sp.csr_array(
        (np.ones(len(source)) if weight is None else weight, (source, target)), (len(ids),) * 2
    )
    return RawGraph(ids, source, target, weight, not is_half and bool((matrix != matrix.T).nnz))
