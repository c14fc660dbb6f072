"""Parses the usual large edge list, two columns of integers, without making text of each cell."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnreduce.datasets._parallel import each

PLAIN_INTEGER = re.compile("0|[1-9][0-9]{0,17}")
NARROW_DIGITS = 9


def parse_integer_rows(
    text: bytes, start: int, separator: str, width: int
) -> list[pa.ChunkedArray] | None:
    """The columns of the lines from `start` on: two of integers, then text.

    None unless that loses nothing and the lines need no cleaning: `007`, `+7` and ` 7` are other
    ids than 7, and quotes, comments, blank rows and runs of spaces are left to the caller.
    """
    end = len(text)
    while end > start and text[end - 1] in b"\r\n":
        end -= 1
    # Arrow reads 0xF4240, which is as long as 1000000. Every other spelling is longer.
    unsafe = "xX" + ('"\t' if separator == " " else '"') * (width > 2)
    if width < 2 or any(text.find(ord(mark), start) >= 0 for mark in unsafe):
        return None
    lines = pa.py_buffer(text)[start:end]
    table = _parse(lines, separator, width, pa.int32()) or _parse(
        lines, separator, width, pa.int64()
    )
    if table is None:
        return None
    if separator == " " and any(pc.index(column, "").as_py() >= 0 for column in table.columns[2:]):
        return None
    chunks = [chunk for column in table.columns for chunk in column.chunks if len(chunk)]
    cells = sum(each(_plain_length, chunks))
    returns = text.count(b"\r\n", start, end) if b"\r" in text else 0
    return table.columns if cells + table.num_rows * width - 1 + returns == end - start else None


def _parse(lines: pa.Buffer, separator: str, width: int, kind: pa.DataType) -> pa.Table | None:
    types = {str(i): kind if i < 2 else pa.string() for i in range(width)}
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[], check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def _plain_length(cells: pa.Array) -> int:
    """The bytes that the cells take if they are written plainly, and without a sign."""
    if cells.type == pa.string():
        return pc.sum(pc.binary_length(cells)).as_py()
    values = cells.to_numpy()
    least, most = (len(str(max(end, 0))) for end in (values.min(), values.max()))
    longer = (np.count_nonzero(values >= 10**digits) for digits in range(least, most))
    return least * len(values) + int(sum(longer))
