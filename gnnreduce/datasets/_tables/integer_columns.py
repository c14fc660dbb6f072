"""Parses the usual large edge list, two columns of integers, without making text of each cell."""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gnnreduce._backends import CPU
from gnnreduce.datasets._parallel import each

PLAIN_INTEGER = re.compile("0|[1-9][0-9]{0,17}")
NARROW_DIGITS = 9
# A piece is read twice if it has text columns, so it should fit in the cache.
_PIECE_BYTES = 1 << 20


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
    sample = text[start : min(end, start + 4096)].decode(errors="ignore").split("\n")[:-1]
    cells = [cell for line in sample for cell in line.rstrip("\r").split(separator)[:2]]
    if width < 2 or not cells or not all(map(PLAIN_INTEGER.fullmatch, cells)):
        return None
    if not separator.isascii() or separator in '0123456789"\r':
        return None
    cuts = [start]
    while cuts[-1] < end:
        cuts.append(text.find(b"\n", cuts[-1] + _PIECE_BYTES, end) + 1 or end)
    pieces = [np.frombuffer(text, np.uint8, b - a, a) for a, b in pairwise(cuts)]
    lines = each(lambda piece: 1 + int(np.count_nonzero(piece[:-1] == ord("\n"))), pieces)
    if sum(lines) * width > end - start:
        return None
    narrow = max(map(len, cells)) <= NARROW_DIGITS
    columns = _parse(pieces, lines, separator, width, np.int32) if narrow else None
    return columns or _parse(pieces, lines, separator, width, np.int64)


def _parse(
    pieces: list[np.ndarray], lines: list[int], separator: str, width: int, dtype: type
) -> list[pa.ChunkedArray] | None:
    starts = np.cumsum([0, *lines])
    ends: np.ndarray = np.empty((2, starts[-1]), dtype)

    def parse(i: int) -> list[pa.Array] | None:
        source, target = ends[:, starts[i] : starts[i + 1]]
        rows, others = lines[i], width - 2
        offsets = np.empty(rows * others + 1, np.int32)
        characters = np.empty(len(pieces[i]) if others else 0, np.uint8)
        if not CPU.engine.parse_rows(
            pieces[i], ord(separator), others, source, target, offsets, characters
        ):
            return None
        buffers = pa.py_buffer(offsets), pa.py_buffer(characters[: offsets[-1]].copy())
        cells = pa.StringArray.from_buffers(rows * others, *buffers)
        texts = (cells.slice(column * rows, rows) for column in range(others))
        return [pa.array(source), pa.array(target), *texts]

    parsed = [chunks for chunks in each(parse, range(len(pieces))) if chunks is not None]
    if len(parsed) < len(pieces):
        return None
    return [pa.chunked_array(chunks) for chunks in zip(*parsed, strict=True)]
