"""A sheet of an Excel workbook, as the CSV that holds the same cells."""

import csv
import datetime
import io
import re
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from gnnreduce.datasets._files import DatasetError, check_expansion, open_zip
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.table import plain_name

SEPARATOR = ","
_SHEET_NAMES = {
    "edges": ("edges", "edge", "edgelist", "links", "arcs", "ties", "adjacency"),
    "nodes": ("nodes", "node", "nodelist", "vertices", "labels", "graphs"),
}
_TOP_ROWS = 20
# openpyxl writes formulas so, and reads them as empty cells. A result of "" has the type `str`.
_NO_RESULT = re.compile(rb'(?<!t="str")><f\b[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_sheet(
    path: Path, data: bytes, role: str, request: Request, is_header: Callable[[list[str]], bool]
) -> bytes:
    """The sheet with the "edges" or the "nodes". A formula gives its last result."""
    import openpyxl

    with open_zip(path, data) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise DatasetError(f"{path}: is not an .xlsx workbook; save it as one, or as CSV")
        parts = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
        if unsaved := sum(len(_NO_RESULT.findall(archive.read(name))) for name in parts):
            request.notes.append(
                f"{path.name} has {counted(unsaved, 'formula')} without a saved result, read as "
                "empty; open the workbook in a spreadsheet program and save it"
            )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and drawings.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers declare the wrong ones.
            sheet = _choose(path, sheets, role, request, is_header)
            rows = [_cells(row, request.decimal) for row in sheet.values]
    except DatasetError:
        raise
    except Exception as error:  # openpyxl lets KeyError, ParseError and others through.
        raise DatasetError(f"{path}: truncated or damaged workbook ({error})") from error
    width, text = max(map(len, rows)), io.StringIO()
    check_expansion(path, len(data), width * sum(map(bool, rows)))
    lines = (row and row + [""] * (width - len(row)) for row in rows)
    csv.writer(text, delimiter=SEPARATOR, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()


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
    return "" if value is None else str(value).strip()
