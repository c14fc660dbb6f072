"""A sheet of an Excel workbook, as the CSV that holds the same cells."""

import csv
import datetime
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from gnnreduce.datasets._files import DatasetError, check_expansion, open_zip
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.stray_rows import TOTAL
from gnnreduce.datasets._tables.table import plain_name

SEPARATOR = ","
_SHEET_NAMES = {
    "edges": ("edges", "edge", "edgelist", "links", "arcs", "ties", "adjacency"),
    "nodes": ("nodes", "node", "nodelist", "vertices", "labels", "graphs"),
}
_TOP_ROWS = 20
# openpyxl writes formulas so, and reads them as empty cells. A result of "" has the type `str`.
_NO_RESULT = re.compile(rb'(?<!t="str")><f\b[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_ZERO_RESULT = re.compile(rb"</f><v>0</v>")
# A program that cannot calculate asks the next one to. A spreadsheet program drops the request.
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
# XML cannot hold every character, so the format writes a carriage return as `_x000D_`.
_ESCAPE = re.compile("(?:_x[0-9A-Fa-f]{4}_)+")


def read_sheet(
    path: Path, data: bytes, role: str, request: Request, is_header: Callable[[list[str]], bool]
) -> bytes:
    """The sheet with the "edges" or the "nodes". A formula gives its last result."""
    with open_zip(path, data) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise DatasetError(f"{path}: is not an .xlsx workbook; save it as one, or as CSV")
        parts = [archive.read(n) for n in archive.namelist() if n.startswith("xl/worksheets/")]
        is_stale = _NEVER_CALCULATED.search(archive.read("xl/workbook.xml"))
        has_placeholders = is_stale and any(map(_ZERO_RESULT.search, parts))
        if unsaved := sum(len(_NO_RESULT.findall(part)) for part in parts):
            request.notes.append(
                f"{path.name} has {counted(unsaved, 'formula')} without a saved result, read as "
                "empty; open the workbook in a spreadsheet program and save it"
            )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and drawings.
            book = _open(data, results=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers declare the wrong ones.
            sheet = _choose(path, sheets, role, request, is_header)
            rows = [_cells(row, request.decimal) for row in sheet.values]
            if has_placeholders:
                _refuse_placeholders(path, _open(data, results=False)[sheet.title], rows, request)
    except DatasetError:
        raise
    except Exception as error:  # openpyxl lets KeyError, ParseError and others through.
        raise DatasetError(f"{path}: truncated or damaged workbook ({error})") from error
    width, text = max(map(len, rows)), io.StringIO()
    check_expansion(path, len(data), width * sum(map(bool, rows)))
    lines = (row and row + [""] * (width - len(row)) for row in rows)
    csv.writer(text, delimiter=SEPARATOR, lineterminator="\r\n").writerows(lines)
    return text.getvalue().encode()


def _open(data: bytes, results: bool) -> Any:
    """The workbook, with the saved `results` of its formulas or else with the formulas."""
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.reader.strings import read_string_table
    from openpyxl.xml.constants import SHARED_STRINGS

    class SheetReader(ExcelReader):
        def read_strings(self) -> None:
            # openpyxl decodes only the escaped underscore, after which a literal `_x000D_` cannot
            # be told from a carriage return. In lower case it leaves that one to `_text` too.
            if part := self.package.find(SHARED_STRINGS):
                strings = self.archive.read(part.PartName[1:]).replace(b"x005F_", b"x005f_")
                self.shared_strings = read_string_table(io.BytesIO(strings))

    reader = SheetReader(io.BytesIO(data), read_only=True, data_only=results)
    reader.read()
    return reader.wb


def _refuse_placeholders(path: Path, sheet: Any, rows: list[list[str]], request: Request) -> None:
    """XlsxWriter, and so pandas, calculates nothing, and saves 0 as the result of each formula."""
    sheet.reset_dimensions()
    columns = defaultdict(list)
    for cells, texts in zip(sheet.iter_rows(), rows, strict=True):
        for index, cell in enumerate(cells[: len(texts)]):
            if cell.data_type == "f" and not any(map(TOTAL.fullmatch, texts)):
                columns[index].append((cell.coordinate, texts[index]))
    ignored = set(map(plain_name, request.ignore))
    for index, formulas in columns.items():
        names = {plain_name(row[index]) for row in rows[:_TOP_ROWS] if row[index:]}
        if {result for _, result in formulas} == {"0"} and ignored.isdisjoint(names):
            raise DatasetError(
                f"{path}: the formulas in {quoted(cell for cell, _ in formulas)} of sheet "
                f"{sheet.title!r} were never calculated, and are saved as 0; recalculate the "
                "workbook in a spreadsheet program and save it, or write values in their place"
            )


def _choose(
    path: Path,
    sheets: list[Any],
    role: str,
    request: Request,
    is_header: Callable[[list[str]], bool],
) -> Any:
    tops = {
        sheet: list(islice(filter(None, map(_cells, sheet.values)), _TOP_ROWS)) for sheet in sheets
    }
    filled = [sheet for sheet in sheets if tops[sheet]]
    if not filled:
        raise DatasetError(f"{path}: the workbook is empty")
    named = {
        kind: [sheet for sheet in filled if plain_name(sheet.title) in names]
        for kind, names in _SHEET_NAMES.items()
    }
    other = named["nodes" if role == "edges" else "edges"]
    tables = [s for s in filled if s not in other and sum(len(row) > 1 for row in tops[s]) > 1]
    headed = [sheet for sheet in tables if any(map(is_header, tops[sheet]))]
    sheet = next(
        (found[0] for found in (filled, named[role], tables, headed) if len(found) == 1), None
    )
    if sheet is None:
        raise DatasetError(
            f"{path}: cannot tell which of the sheets {quoted((s.title for s in filled), 8)} holds "
            f"the {role}; name that sheet {role!r}"
        )
    if len(filled) > 1:
        request.notes.append(
            f"took the {role} from sheet {sheet.title!r} of the {counted(len(filled), 'sheet')} in "
            f"{path.name}" + " (see --nodes for a sheet of nodes)" * (role == "edges")
        )
    return sheet


def _cells(row: tuple[Any, ...], decimal: str | None = None) -> list[str]:
    """The row as text, without the empty cells at its end."""
    cells = [_text(value, decimal or ".") for value in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < 2**63
        return str(int(value)) if is_whole else repr(value).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else _ESCAPE.sub(_unescape, str(value)).strip()


def _unescape(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("[_x]", "", match[0])).decode("utf-16-be", "replace")
