"""Delimited text: finds the separator and the first row, then lets Arrow do the parsing."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.integer_columns import (
    NARROW_DIGITS,
    PLAIN_INTEGER,
    parse_integer_rows,
)
from gnnreduce.datasets._tables.neo4j import plain_header
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, as_text

MAX_COLUMNS = 100_000
_SAMPLE_BYTES = 1 << 18
_SAMPLE_LINES = 300
_MAX_TITLE_LINES = 20
# Lines such as "#note" may be comments or rows, and so do not fill the sample until this many.
_MAX_MARKED_LINES = 20_000
_MARKS = ("#", "%", "//", "```")
# On a tie the earlier one wins: "1;2;0,5" splits evenly at the comma too.
_SEPARATORS = "\t;|, "
# "#python" may be an id, so after the top of the file a comment needs a space after its mark.
_COMMENT = re.compile(rb'^(?:(?:[#%]+|//)(?:[ \t][^"\n]*)?|```\w*)\r?$', re.M)


@dataclass
class Delimited:
    """A parsed file whose first row may or may not be a header."""

    comments: list[str]
    first_row: list[str]
    body: Table
    # Markdown's `|---|` leaves no doubt that the first row is a header.
    underlined: bool = False
    # Whether the first row has one cell fewer than the others, as above R's row names.
    is_short: bool = False
    is_quoted: bool = False

    def with_row_names(self) -> "Delimited":
        """The file with its first row as the header of all columns but the first."""
        return replace(self, first_row=["", *self.first_row[:-1]], underlined=True, is_short=False)

    def note_short_row(self, notes: list[str]) -> None:
        """For a first row that is taken to lack its last cell, where the others fill it."""
        body, width = self.body, len(self.first_row)
        if self.is_short and pc.any(pc.not_equal(as_text(body.columns[-1]), "")).as_py():
            notes.append(
                f"{body.path.name} starts with a short row: {body.locate(0)} has {width - 1} cells "
                f"where the other rows have {width}; its last cell counts as empty, so check that "
                "no cell holds the separator"
            )

    def without_first_row(self) -> Table:
        body = self.body
        return replace(body, locate=lambda row: body.locate(row + 1), has_header=False)

    def table(self, has_header: bool) -> Table:
        body = self.body
        if has_header:
            return Table(
                body.path,
                plain_header(self.first_row),
                body.columns,
                lambda r: body.locate(r + 1),
                body.decimal,
            )
        columns = [*map(_prepend, self.first_row, body.columns)]
        return Table(body.path, body.names, columns, body.locate, body.decimal, has_header=False)


def _prepend(cell: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type if PLAIN_INTEGER.fullmatch(cell) else pa.string()
    if kind == pa.int32() and len(cell) > NARROW_DIGITS:
        kind = pa.int64()
    return pa.chunked_array([pa.array([cell]).cast(kind), *column.cast(kind).chunks])


def read_delimited(
    path: Path,
    text: bytes,
    request: Request,
    is_header: Callable[[list[str]], bool],
    integers: bool = False,
    separator: str | None = None,
) -> Delimited:
    """`is_header` recognises a sure header, above which every line is a title.

    The columns are text, but with `integers` the first two may be integers.
    """
    markdown_header = None
    if separator is None:
        text, markdown_header = _without_markdown(text)
    sample, offsets = _sample(text)
    if separator is None and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0].rstrip(" "))):
        separator, sample[0] = declared[1], ""
    content = [line for line in sample if line.strip() and not _COMMENT.match(line.encode())]
    if not content:
        raise DatasetError(f"{path}: holds only comments")
    unmarked = [line for line in content if not line.startswith(_MARKS)]
    content = unmarked if len(unmarked) > 1 else content[-_SAMPLE_LINES:]
    if max(line.count(mark) for line in content for mark in _SEPARATORS) > MAX_COLUMNS:
        raise DatasetError(f"{path}: has more than {MAX_COLUMNS:,} columns, which is the limit")
    # One --sep serves the edges and the nodes, and the other file may have its own.
    if request.sep and 2 * sum(request.sep in line for line in content) >= len(content):
        separator = separator or request.sep
    separator = separator or ("|" if markdown_header is not None else _guess_separator(content))
    width = _usual_width([row for line in content if any(row := _split(line, separator))] or [[""]])
    start, comments = _find_start(path, sample, separator, width, is_header, request.notes)
    offset, top_row = offsets[start], _split(sample[start], separator)

    def clean(part: bytes) -> bytes:
        return _clean(part, separator, is_header(top_row))

    def first_cells(part: bytes) -> list[str]:
        return [cell.strip() for cell in next(_records(path, part, separator, start), (0, [""]))[1]]

    def integer_rows(part: bytes, begin: int) -> tuple[list[str], list[pa.ChunkedArray]] | None:
        end = part.find(b"\n", begin) + 1
        first_line = clean(part[begin:end]) if integers and end else b""
        if not first_line.strip() or first_line.count(b'"') % 2:
            return None
        columns = parse_integer_rows(part, end, separator, width)
        if columns is None or len(cells := first_cells(first_line)) > width:
            return None
        return cells, columns

    # A large file is usually clean already, and is then neither searched nor copied.
    parsed = integer_rows(text, offset)
    if parsed is None:
        raw = text[offset:]
        if _may_have_comments(raw):
            rest = raw.partition(b"\n")[2] if is_header(top_row) else raw
            _note_commented_rows(path, rest, top_row, separator, request)
        body = clean(raw)
        parsed = integer_rows(body, 0) if body is not raw else None
    first_row, columns = parsed or (first_cells(body), None)
    is_short, width = len(first_row) == width - 1, max(len(first_row), width)
    first_row += [""] * (width - len(first_row))
    names = [str(position + 1) for position in range(width)]
    if columns is None:
        full = re.sub(rb"(?=\r?\n)", separator.encode(), body, count=1) if is_short else body
        with_first_row = _parse_regular(full, separator, names) or _parse_ragged(
            path, _records(path, full, separator, start), width, request.notes
        )
        columns = [column[1:] for column in with_first_row]

    def locate(record: int) -> str:
        records = _records(path, clean(text[offset:]), separator, start)
        return f"line {next(islice(records, record, None))[0]}"

    table = Table(path, names, columns, locate, request.decimal)
    is_quoted = all(line.startswith('"') for line in sample[start : start + 2])
    return Delimited(comments, first_row, table, start == markdown_header, is_short, is_quoted)


def _sample(text: bytes) -> tuple[list[str], list[int]]:
    """The lines that hold the first rows, however many comments precede, and where each starts."""
    lines, offsets, rows, marked, size = [], [0], 0, 0, 0
    for raw in io.BytesIO(text):
        lines.append(raw.decode().rstrip("\r\n"))
        offsets.append(offsets[-1] + len(raw))
        if not raw.isspace() and not _COMMENT.match(raw):
            is_marked = lines[-1].startswith(_MARKS)
            rows, marked, size = rows + (not is_marked), marked + is_marked, size + len(raw)
        if rows == _SAMPLE_LINES or marked == _MAX_MARKED_LINES:
            break
        if size > _SAMPLE_BYTES and rows > _MAX_TITLE_LINES:
            break
    return lines, offsets


def _without_markdown(text: bytes) -> tuple[bytes, int | None]:
    """Blanks a Markdown table's rule and outer bars, and finds the index of its header line."""
    lines = [line[:-1] for line in islice(io.BytesIO(text), _MAX_TITLE_LINES + 2)]
    header = next((i for i, line in enumerate(lines[:-1]) if b"|" in line), None)
    if header is None:
        return text, None
    rule = lines[header + 1].strip()
    # `-|-` is a row of missing values.
    if rule.strip(b"|+-: \t") or b"|" not in rule or not re.search(rb"--|:-|-:|^\| ?-", rule):
        return text, None
    start = sum(len(line) + 1 for line in lines[: header + 1])
    text = text[:start] + text[start + len(lines[header + 1]) :]
    return re.sub(rb"(?m)^[ \t]*\||\|[ \t]*(?=\r?$)", b"", text), header


def _may_have_comments(text: bytes) -> bool:
    return any(mark in text for mark in (b"#", b"%", b"/", b"`"))


def _clean(text: bytes, separator: str, has_header: bool) -> bytes:
    """The text with its comments blanked, and single spaces if spaces separate the cells."""
    if _may_have_comments(text):
        first, newline, rest = text.partition(b"\n") if has_header else (b"", b"", text)
        text = first.lstrip(b"#% ") + newline + _COMMENT.sub(b"", rest)
    return _single_spaces(text) if separator == " " else text


def _note_commented_rows(
    path: Path, text: bytes, first_row: list[str], separator: str, request: Request
) -> None:
    """Reports the comments that have the shape of a row, because they may be data."""
    lines = (match[0].decode().rstrip("\r") for match in _COMMENT.finditer(text))
    rows = [line for line in lines if 1 < len(first_row) == len(_split(line[2:], separator))]
    if rows:
        request.notes.append(
            f"skipped {counted(len(rows), 'row')} of {path.name} as comments ({quoted(rows)}); "
            "quote the first cell of a row that is data"
        )


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return line.split(separator)


def _usual_width(rows: list[list[str]]) -> int:
    # Reversed, so that on a tie the data outvote a title.
    return Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]


def _guess_separator(lines: list[str]) -> str:
    rows = [line.split() for line in lines[1:] or lines]
    # Below `id,vector,label`, the commas of `7,1 0 1,2` are no decimal marks.
    is_csv = len(lines[0].split()) == 1 and all(
        0 < line.count(",") == lines[0].count(",") for line in lines
    )
    if not is_csv and all(len(row) > 1 and all(map(looks_numeric, row)) for row in rows):
        # Tabs are kept where they are the only spacing, because they can mark an empty cell.
        only_tabs = not any(" " in line for line in lines[1:] or lines)
        regular = len({line.count("\t") for line in lines}) == 1
        return "\t" if only_tabs and regular else " "

    def evenness(separator: str) -> float:
        split = [_split(line, separator) for line in lines]
        width = _usual_width(split)
        if width < 2:
            return 0
        share = sum(len(row) == width or 1 < len(row) < width for row in split) / len(split)
        # Titles and names hold spaces, so spaces must win clearly.
        return share * 0.6 if separator == " " and "\t" not in "".join(lines) else share

    best = max(_SEPARATORS, key=evenness)
    return best if evenness(best) else ","


def _find_start(
    path: Path,
    sample: list[str],
    separator: str,
    width: int,
    is_header: Callable[[list[str]], bool],
    notes: list[str],
) -> tuple[int, list[str]]:
    """The index of the table's first line, and the comments above it."""
    rows = {
        i: _split(line, separator)
        for i, line in enumerate(sample)
        if line.strip(separator + ' \t"')
    }
    if not rows:
        raise DatasetError(f"{path}: holds no rows")

    plain = [row[0] for i, row in rows.items() if not sample[i].startswith(_MARKS)]
    has_numbered_rows = len(plain) > 1 and all(map(looks_numeric, plain))

    def is_comment(i: int) -> bool:
        marked = sample[i].startswith(_MARKS)
        is_unlike = len(rows[i]) != width or has_numbered_rows
        return marked and (is_unlike or bool(_COMMENT.match(sample[i].encode())))

    def is_data(i: int) -> bool:
        return not is_comment(i) and sum(map(looks_numeric, rows[i][:2])) == 2

    def is_title(i: int) -> bool:
        filled = sum(bool(cell.strip()) for cell in rows[i])
        # R quotes every name in its header, and has none for the row names.
        from_r = len(rows[i]) == width - 1 and sample[i].count('"') == 2 * len(rows[i])
        odd = filled < 2 or (len(rows[i]) != width and not from_r)
        return width > 1 and odd and not is_data(i) and not is_header(rows[i])

    top = [i for i in rows if not is_comment(i)][:_MAX_TITLE_LINES]
    if not top:
        raise DatasetError(f"{path}: holds only comments")
    start = next((i for i in top if not is_title(i)), top[0])
    for i in top:
        if is_data(i):
            break
        if is_header(rows[i]) and len(rows[i]) == width:
            start = i
            break
    above = [i for i in rows if i < start]
    if above and is_comment(above[-1]) and not is_header(rows[start]):
        names = _split(sample[above[-1]].lstrip("#% "), separator)
        if len(names) == width and is_header(names):
            start = above.pop()
    if titles := [sample[i].strip(separator + ' "') for i in above if not is_comment(i)]:
        notes.append(
            f"skipped {counted(len(titles), 'line')} above the table in {path.name}: "
            + quoted(titles)
        )
    return start, [sample[i] for i in above if is_comment(i)]


def _single_spaces(text: bytes) -> bytes:
    if b'"' in text:
        text = re.sub(rb'("[^"\n]*")|[ \t]+', lambda match: match[1] or b" ", text)
    else:
        text = text.replace(b"\t", b" ")
        while b"  " in text:
            text = text.replace(b"  ", b" ")
    return text.replace(b"\r", b"").replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _records(
    path: Path, body: bytes, separator: str, start: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not an empty line, with the number of its first line."""
    stream = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="")
    # A space after a closing quote is harmless, but the strict reader refuses it.
    padding = re.compile(f'" +(?={re.escape(separator)}|\r?$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in stream)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            if row:
                yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise DatasetError(
            f"{path}, line {line}: a quote is left open or a cell is too long ({error})"
        ) from error


def _parse_regular(body: bytes, separator: str, names: list[str]) -> list[pa.ChunkedArray] | None:
    """The columns, or None if the file needs the careful parser."""
    # Many writers quote the header alone, which need not slow the rest down.
    second_line = body.find(b"\n") + 1
    has_quotes = body.find(b'"', second_line) >= 0
    quoted_part = body if has_quotes else body[:second_line]
    if quoted_part.count(b'"') % 2 or (separator + ' "').encode() in quoted_part:
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            # Each block makes an array for each column, so a wide table gets long blocks.
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 20, 4096 * len(names))),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow lets a stray quote swallow the following rows.
    suspects = table if has_quotes else table[:1]
    cells = pa.chunked_array([c for column in suspects.columns for c in column.chunks], pa.string())
    if pc.any(pc.match_substring(cells, "\n")).as_py():
        return None
    return table.columns


def _parse_ragged(
    path: Path, records: Iterator[tuple[int, list[str]]], width: int, notes: list[str]
) -> list[pa.ChunkedArray]:
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    short, first_short = 0, 0
    while batch := list(islice(records, max(1, 1_000_000 // width))):
        for line, row in batch:
            if len(row) > width and "".join(row[width:]).strip():
                raise DatasetError(
                    f"{path}, line {line}: {len(row)} cells where the other rows have {width}; "
                    "quote cells that hold the separator, or name the separator with --sep"
                )
            if len(row) < width:
                if "".join(row).strip():
                    short, first_short = short + 1, first_short or line
                row += [""] * (width - len(row))
        for position, chunk in enumerate(chunks):
            chunk.append(pa.array([row[position] for _, row in batch], pa.string()))
    if short:
        notes.append(
            f"{path.name} has {counted(short, 'short row')}, first on line {first_short}; "
            "the absent cells count as empty"
        )
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks]
