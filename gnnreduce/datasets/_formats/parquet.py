"""Parquet files as tables."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gnnreduce.datasets._files import DatasetError, check_expansion
from gnnreduce.datasets._tables.table import Table

MAGIC = b"PAR1"


def read_parquet(path: Path, data: bytes, notes: list[str]) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        # Run-length coding hides cells from the uncompressed size, so count them as well.
        declared = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks)
        check_expansion(path, len(data), declared)
        # A dictionary can repeat one long text in every row, which no metadata shows.
        batches, size = [], 0
        for batch in file.iter_batches(batch_size=1024 if _has_long_values(chunks) else 1 << 16):
            size += batch.nbytes
            check_expansion(path, len(data), size)
            batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
    except (pa.ArrowException, OSError) as error:
        raise DatasetError(f"{path}: truncated or damaged Parquet file ({error})") from error

    names, columns = [], []
    for name, column in [
        *_range_index(table),
        *zip(table.column_names, table.columns, strict=True),
    ]:
        column = _readable(column)
        if not pa.types.is_nested(column.type):
            # pandas stores an unnamed index under this name.
            names.append("" if name == "__index_level_0__" else name)
            columns.append(column)
        elif length := _vector_length(column):
            names += [f"{name}[{i}]" for i in range(length)]
            columns += [pc.list_element(column, i) for i in range(length)]
        else:
            notes.append(f"left out column {name!r} of {path.name}: its cells are nested")
    if not columns:
        raise DatasetError(f"{path}: has no usable column")
    return Table(path, names, columns, decimal=".")


def _range_index(table: pa.Table) -> list[tuple[str, pa.ChunkedArray]]:
    """pandas keeps a named index of evenly spaced ids in the metadata alone."""
    try:
        (index,) = table.schema.pandas_metadata["index_columns"]
        name, ids = index["name"], range(index["start"], index["stop"], index["step"])
        if not isinstance(name, str) or name in table.column_names or len(ids) != len(table):
            return []
        return [(name, pa.chunked_array([pa.array(ids, pa.int64())]))]
    except (TypeError, KeyError, ValueError, OverflowError):
        return []


def _readable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a plain type. Bytes that are not text, such as a UUID's, become hexadecimal."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([c.storage for c in column.chunks], column.type.storage_type)
    if "binary" not in str(column.type) or pa.types.is_nested(column.type):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        cells = [None if cell is None else cell.hex() for cell in column.to_pylist()]
        return pa.chunked_array([cells], pa.string())


def _has_long_values(chunks: list[pq.ColumnChunkMetaData]) -> bool:
    return any(chunk.physical_type.endswith("BYTE_ARRAY") for chunk in chunks)


def _vector_length(column: pa.ChunkedArray) -> int:
    """The common length of a column of flat lists, else 0."""
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    if type(column.type) not in lists or pa.types.is_nested(column.type.value_type):
        return 0
    lengths = pc.unique(pc.list_value_length(column)).drop_null()
    return lengths[0].as_py() if len(lengths) == 1 else 0
