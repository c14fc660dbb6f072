"""Numbers the user's ids from 0, in memory that does not depend on how large an id is."""

import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce._base.extension import NATIVE
from gnnreduce.datasets._parallel import each
from gnnreduce.datasets._request import quoted


def _chunk_to_integers(chunk: pa.Array) -> np.ndarray | None:
    if chunk.null_count or not (pa.types.is_integer(chunk.type) or chunk.type == pa.string()):
        return None
    try:
        values = (chunk if chunk.type == pa.int32() else chunk.cast(pa.int64())).to_numpy()
    except pa.ArrowInvalid:
        return None
    if chunk.type == pa.string():
        # "007", "0x7" and "-0" cast too, but would not be written back the same.
        offsets, characters = _text_buffers(chunk)
        leading = characters.take(offsets[:-1])
        odd = chunk.take(np.flatnonzero(leading <= ord("0")))
        if not odd.cast(pa.int64()).cast(pa.string()).equals(odd):
            return None
    return values


def to_integers(columns: list[pa.ChunkedArray]) -> list[np.ndarray] | None:
    """The chunks of the columns, if every cell is a plainly written integer."""
    chunks = [chunk for column in columns for chunk in column.chunks if len(chunk)]
    if not chunks or _chunk_to_integers(chunks[0][:100]) is None:
        return None
    parts = [part for part in each(_chunk_to_integers, chunks) if part is not None]
    return parts if len(parts) == len(chunks) else None


def floats_to_integers(columns: list[pa.ChunkedArray]) -> list[np.ndarray] | None:
    """The columns, if a tool has written their integers as floats.

    pandas does so to a column that once had a gap, and `numpy.savetxt` to all. Where every id
    ends in `.0` the ends still agree, so those stay as they are written.
    """

    def spelled(column: pa.ChunkedArray, pattern: str) -> bool:
        return all(
            pc.all(pc.match_substring_regex(part, f"^{pattern}$")).as_py()
            for part in (column[:100], column)
        )

    whole = r"(0|[1-9]\d*)"
    if not all(spelled(column, r"\d\.\d{18}e\+\d\d") for column in columns) and not any(
        spelled(one, whole + r"\.0") and spelled(other, whole)
        for one, other in (columns, columns[::-1])
    ):
        return None
    values = [column.cast(pa.float64()).to_numpy() for column in columns]
    if any((part != np.floor(part)).any() or part.max() >= 2**53 for part in values):
        return None
    return [part.astype(np.int64) for part in values]


def without_exponents(cells: pa.Array) -> pa.Array:
    """Spells out the round integers that R and Python shorten, as 100000 to `1e+05`."""
    short = pc.match_substring_regex(cells, r"^-?[1-9](\.\d{1,14})?e\+(0[5-9]|1\d)$")
    if not pc.any(short).as_py():
        return cells
    values = {cell: Decimal(cell) for cell in pc.unique(cells.filter(short)).to_pylist()}
    plain = {cell: f"{value:f}" for cell, value in values.items() if value == int(value)}
    spelled = [plain.get(cell, cell) for cell in cells.filter(short).to_pylist()]
    return pc.replace_with_mask(cells, short, pa.array(spelled, pa.string()))


def index_integers(parts: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in order, as text, and the position of each value among them.

    `parts` holds the sources and then the targets, and the positions have a row for each.
    """
    starts = np.cumsum([0, *map(len, parts)])
    positions = np.empty(starts[-1], np.int32)
    lows, highs = zip(*each(lambda part: (part.min(), part.max()), parts), strict=True)
    if min(lows) < 0 or max(highs) >= 4 * len(positions):
        wide = [np.ascontiguousarray(part, np.int64) for part in parts]
        distinct = NATIVE.number_integers(wide, positions)
        return pa.array(distinct).cast(pa.string()), positions.reshape(2, -1)

    present = np.zeros(max(highs) + 1, bool)
    for part in parts:
        present[part.astype(np.intp, copy=False)] = True
    distinct = np.flatnonzero(present)
    rank = None if len(distinct) == len(present) else np.cumsum(present, dtype=np.int32) - 1

    def fill(i: int) -> None:
        positions[starts[i] : starts[i + 1]] = parts[i] if rank is None else rank.take(parts[i])

    each(fill, range(len(parts)))
    return pa.array(distinct).cast(pa.string()), positions.reshape(2, -1)


def _text_buffers(chunk: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts, and the characters."""
    _, offsets, characters = chunk.buffers()
    return (
        np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset),
        np.frombuffer(characters or b"", np.uint8),
    )


def index_texts(columns: list[pa.ChunkedArray]) -> tuple[pa.Array, np.ndarray]:
    """As `index_integers`, for tidy text; the order is that of the code points."""
    chunks = [_text_buffers(chunk) for column in columns for chunk in column.chunks if len(chunk)]
    positions = np.empty(sum(map(len, columns)), np.int32)
    offsets, characters = NATIVE.number_texts(chunks, positions)
    buffers = pa.py_buffer(offsets), pa.py_buffer(characters)
    ids = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
    return ids.cast(pa.string()), positions.reshape(2, -1)


def doubts_about(ids: pa.Array) -> list[str]:
    """Notes on distinct text ids that look like slips. Ids are still taken as they are written."""
    notes = []
    is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(ids, "-"))
    if 0 < len(odd := ids.filter(pc.invert(is_integer))) <= len(ids) // 4:
        notes.append(f"most ids are integers, but {quoted(odd)} also name nodes")
    if len(rounded := odd.filter(pc.match_substring_regex(odd, r"^\d[.,]\d+E\+\d+$"))):
        notes.append(
            f"ids such as {quoted(rounded, 1)} look rounded by a spreadsheet, which may have "
            "merged different nodes"
        )
    if alike := spelled_alike(ids):
        notes.append(f"ids {alike}")
    return notes


def spelled_alike(names: pa.Array) -> str | None:
    """The end of a note on distinct names that differ only in case, width or padding, if any."""
    plain = pc.utf8_lower(pc.utf8_normalize(names, "NFKD"))
    plain = pc.replace_substring_regex(plain, r"\.0*$|^0+\B", "")
    if plain.equals(names):
        return None
    first = positions_in(plain, plain)
    if not len(alike := np.flatnonzero(first != np.arange(len(names)))):
        return None
    return (
        f"that are spelled almost alike are kept apart: {len(alike):,} in all, "
        f"such as {quoted([names[first[alike[0]]], names[alike[0]]])}"
    )


def canonical(cells: pa.Array) -> pa.Array:
    """Spells alike what tools respell: 1 as 1.0, True as TRUE, and a space as a no-break one."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        encoded = cells.dictionary_encode()
        composed = [unicodedata.normalize("NFC", cell) for cell in encoded.dictionary.to_pylist()]
        cells = pa.array(composed, pa.string()).take(encoded.indices)
        cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
        cells = pc.replace_substring_regex(cells, r"[\x{200B}\x{2060}]", "")
    cells = pc.replace_substring_regex(cells, r"^(-?\d+)[.,]0$", r"\1")
    cells = pc.replace_substring_regex(cells, "^(?i:true)$", "True")
    return pc.replace_substring_regex(cells, "^(?i:false)$", "False")


def positions_in(values: pa.Array | pa.ChunkedArray, among: pa.Array) -> np.ndarray:
    """The first position of each value in `among`, or -1."""
    return np.array(pc.index_in(values, among).fill_null(-1), dtype=np.int64)
