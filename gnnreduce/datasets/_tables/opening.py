"""Reads a table from whatever holds one: text, a workbook, Parquet, or a folder of Spark's."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from gnnreduce.datasets._files import ZIP_MAGIC, DatasetError, read_bytes
from gnnreduce.datasets._formats import parquet, workbook
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._tables.delimited import Delimited, read_delimited
from gnnreduce.datasets._tables.table import Table, as_text
from gnnreduce.datasets._text import to_utf8

_OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"


def contents(path: Path, request: Request) -> Table | bytes:
    """A table of Parquet, a workbook's archive, or else the file's text."""
    if path.is_dir():
        return _read_parts(path, request)
    data = read_bytes(path)
    if data.startswith(parquet.MAGIC) or path.suffix.lower() == ".parquet":
        return parquet.read_parquet(path, data, request.notes)
    if data.startswith(_OLD_OFFICE_MAGIC):
        raise DatasetError(f"{path}: is an .xls workbook or has a password; save it as plain .xlsx")
    if data[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        raise DatasetError(f"{path}: is a pickle, which could run code; save it in another format")
    return data if data.startswith(ZIP_MAGIC) else to_utf8(path, data, request.charset)


def read_rows(
    path: Path, data: bytes, role: str, request: Request, is_header: Callable[[list[str]], bool]
) -> Delimited:
    """The "edges" or the "nodes" in the `contents` of a file."""
    separator = None
    if data.startswith(ZIP_MAGIC):
        data = workbook.read_sheet(path, data, role, request, is_header)
        separator = workbook.SEPARATOR
    return read_delimited(path, data, request, is_header, role == "edges", separator)


def parts_of(folder: Path) -> list[Path]:
    """The files of a table that Spark, Dask or Arrow wrote in parts, also in `column=value`."""
    parts = []
    for child in sorted(folder.glob("[!._]*")):
        if child.is_dir():
            parts += parts_of(child) if "=" in child.name else []
        elif child.suffix == ".parquet" or child.name.startswith("part-"):
            parts.append(child)
    return parts


def _read_parts(folder: Path, request: Request) -> Table | bytes:
    paths = [path for path in parts_of(folder) if path.stat().st_size]
    if not paths:
        raise DatasetError(f"{folder}: is a folder without Parquet files; name a file")
    parts = [contents(path, request) for path in paths]
    texts = [part for part in parts if isinstance(part, bytes)]
    if len(texts) == len(parts) and all(path.parent == folder for path in paths):
        return b"".join(text.removesuffix(b"\n") + b"\n" for text in texts)
    if texts:
        raise DatasetError(f"{folder}: only Parquet is read from subfolders or beside Parquet")
    tables = [_with_partitions(part, folder) for part in parts if isinstance(part, Table)]
    first, *others = [table for table in tables if len(table)] or tables
    for other in others:
        if other.names != first.names:
            raise DatasetError(
                f"{folder}: {quoted([first.path.name, other.path.name])} have different columns, "
                "so they are not parts of one table; name the edge list, and the nodes with --nodes"
            )
    columns = [
        _joined(pieces) for pieces in zip(*(t.columns for t in (first, *others)), strict=True)
    ]
    return replace(first, path=folder, columns=columns)


def _with_partitions(table: Table, folder: Path) -> Table:
    """The table with the columns whose values are in the names of its subfolders."""
    for place in table.path.relative_to(folder).parts[:-1]:
        name, _, value = map(unquote, place.partition("="))
        cell = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
        column = pa.chunked_array([pa.repeat(cell, len(table))])
        table = replace(table, names=[*table.names, name], columns=[*table.columns, column])
    return table


def _joined(pieces: tuple[pa.ChunkedArray, ...]) -> pa.ChunkedArray:
    if len({piece.type for piece in pieces}) > 1:
        pieces = tuple(map(as_text, pieces))
    return pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], pieces[0].type)
