"""Named columns that remember which line of the file each row came from."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._parallel import each
from gnnreduce.datasets._request import quoted
from gnnreduce.datasets._tables import numbers as _numbers

_DECIMAL_SAMPLE = 50_000
_DATE = re.compile(
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ]\d\d?:\d\d.*)?$"
)


def plain_name(name: str) -> str:
    """A column name without its case, spaces and punctuation.

    >>> plain_name(" Node_ID")
    'nodeid'
    """
    return re.sub(r"[\W_]", "", name.casefold())


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as trimmed text. A missing cell is empty, and the float 1.0 is "1"."""
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        if pc.all(whole).as_py():
            column = column.cast(pa.int64(), safe=False)
    elif pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    column = column if column.type == pa.string() else column.cast(pa.string())
    return pc.utf8_trim_whitespace(column.fill_null("") if column.null_count else column)


def are_dates(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether the first cells, nulls aside, are all dates."""
    sample = (cells.drop_null() if cells.null_count else cells)[:200]
    return bool(len(sample)) and all(_DATE.match(cell.as_py()) for cell in sample)


@lru_cache(maxsize=4)
def _lookup(missing: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(["", *(word.lower() for word in missing)]))


@dataclass
class Table:
    path: Path
    names: list[str]
    columns: list[pa.ChunkedArray]
    # Says where a row is, as in "line 12". It may be slow: only messages call it.
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    decimal: str | None = None
    has_header: bool = True

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def error(self, row: int, message: str) -> DatasetError:
        return DatasetError(f"{self.path}, {self.locate(row)}: {message}")

    def find(self, name: str) -> int | None:
        """The column with this name, spelled exactly if there is one, else loosely."""
        alike = self.named([plain_name(name)])
        for matches in ([i for i in alike if self.names[i] == name], alike):
            if len(matches) > 1:
                raise DatasetError(f"{self.path}: {len(matches)} columns are named {name!r}")
            if matches:
                return matches[0]
        return None

    def find_given(self, name: str) -> int | None:
        """The column that the user gave, by name or by position from 1."""
        index = self.find(name)
        if index is None and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        return index

    def require(self, name: str, flag: str) -> int:
        index = self.find_given(name)
        if index is None:
            raise DatasetError(
                f"{self.path}: no column {name!r} for {flag}; it has {quoted(self.names, 12)}"
            )
        return index

    def named(self, plain_names: Iterable[str]) -> list[int]:
        """The columns that have one of these names, in the order of the names."""
        return [i for name in plain_names for i in self._by_plain_name.get(name, ())]

    def matching(self, names: Iterable[str]) -> list[int]:
        """The columns that have one of these names, as the user spells them."""
        return [index for name in names if (index := self.find(name)) is not None]

    @cached_property
    def _by_plain_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            found.setdefault(plain_name(name), []).append(index)
        return found

    def take(self, rows: np.ndarray) -> "Table":
        """The given rows of a tidy table; row -1 is a row of empty cells."""
        indices = pa.array(rows, mask=rows < 0)
        columns = [column.take(indices).fill_null("") for column in self.columns]
        return replace(self, columns=columns, locate=lambda row: self.locate(int(rows[row])))

    def select(self, indices: Sequence[int]) -> "Table":
        names, columns = [self.names[i] for i in indices], [self.columns[i] for i in indices]
        return replace(self, names=names, columns=columns)

    def tidy(self) -> "Table":
        """The table as trimmed text, without blank rows or repeats of the header."""
        table = replace(
            self,
            columns=each(as_text, self.columns)
            if len(self) > 10_000
            else [*map(as_text, self.columns)],
        )
        unwanted = table._rows_equal_to([""] * len(self.names))
        if self.has_header and len(self.names) > 1:
            unwanted = unwanted | table._rows_equal_to(self.names)
        return table.take(np.flatnonzero(~unwanted)) if unwanted.any() else table

    def _rows_equal_to(self, cells: Sequence[str]) -> np.ndarray:
        equal = np.ones(len(self), bool)
        for column, cell in zip(self.columns, cells, strict=True):
            matches = pc.equal(column, cell)
            if not pc.any(matches).as_py():
                return np.zeros(len(self), bool)
            equal &= matches.to_numpy()
        return equal

    def cells(self, index: int, missing: Sequence[str]) -> pa.Array:
        """A column of a tidy table, with nulls for empty cells and for the `missing` words."""
        key = index, tuple(missing)
        if key not in self._cells:
            column = self.columns[index]
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            absent = pc.is_in(pc.utf8_lower(column), options=_lookup(key[1]))
            self._cells[key] = pc.if_else(absent, None, column) if absent.true_count else column
        return self._cells[key]

    @cached_property
    def _cells(self) -> dict[tuple[int, tuple[str, ...]], pa.Array]:
        """The split, the label and the features each ask for every column."""
        return {}

    def missing_words(self, index: int, cells: pa.Array) -> pa.ChunkedArray:
        """What is written in column `index` where its `cells` are null, if anything is."""
        written = self.columns[index].filter(pc.is_null(cells))
        return written.filter(pc.not_equal(written, ""))

    @cached_property
    def _usual_decimal(self) -> str | None:
        rows = min(500, 5 + _DECIMAL_SAMPLE // len(self.columns))
        samples = [chunk for column in self.columns for chunk in as_text(column[:rows]).chunks]
        return _numbers.decimal_mark(pa.concat_arrays(samples)) if samples else None

    def plain_numbers(self, index: int) -> np.ndarray | None:
        """Column `index` as floats, if every cell is written as a program would write it."""
        column = self.columns[index]
        readable = pa.types.is_string, pa.types.is_integer, pa.types.is_floating
        if column.null_count or not any(is_kind(column.type) for is_kind in readable):
            return None
        if (self.decimal or self._usual_decimal) == ",":
            return None
        chunks, values = column.chunks, np.empty(len(column))
        starts = np.cumsum([0, *map(len, chunks)])

        def fill(i: int) -> None:
            values[starts[i] : starts[i + 1]] = chunks[i].cast(pa.float64()).to_numpy()

        try:
            each(fill, range(len(chunks)))
        except pa.ArrowInvalid:
            return None
        return values

    def numbers(self, index: int, cells: pa.Array) -> np.ndarray:
        """The `cells` of column `index` as floats; NaN where a cell is no number."""
        try:
            return _numbers.parse(cells, self.decimal, lambda: self._usual_decimal)
        except _numbers.AmbiguousNumber as error:
            raise self.error(
                error.row,
                f"{cells[error.row].as_py()!r} in column {self.names[index]!r} may have a decimal "
                "mark or a thousands separator; pass --decimal , or --decimal .",
            ) from None
