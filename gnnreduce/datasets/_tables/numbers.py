"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1 234,5, $12, (3) and 40%."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SIMPLE = re.compile(r"[-+]?(\d+([.,]\d+)*\.?|\.\d+)([eE][-+]?\d+)?")
_SPACING = " '\u2019"


class AmbiguousNumber(Exception):
    def __init__(self, row: int) -> None:
        self.row = row


def looks_numeric(cell: str) -> bool:
    return _SIMPLE.fullmatch(cell.strip()) is not None


def _read_with(cells: pa.Array, decimal: str) -> np.ndarray:
    """The value of each cell if `decimal` is the decimal mark; NaN where it then has none."""
    cells = pc.utf8_normalize(cells, "NFKC")
    percent = pc.ends_with(cells, "%").fill_null(False).to_numpy(zero_copy_only=False)
    text = pc.replace_substring_regex(cells, f"[{_SPACING}]*[$€£¥₹%][{_SPACING}]*", "")
    text = pc.replace_substring_regex(
        text, r"^(?:\((.+)\)|(.+)-|[\x{2212}\x{2013}](.+))$", r"-\1\2\3"
    )
    group = f"[{',' if decimal == '.' else '.'}{_SPACING}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    number = rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, group, ""), ",", ".")
    values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(percent, values / 100, values)


def _only_mark(point: np.ndarray, comma: np.ndarray) -> str | None:
    needs_point = (~np.isnan(point) & np.isnan(comma)).any()
    needs_comma = (np.isnan(point) & ~np.isnan(comma)).any()
    return None if needs_point == needs_comma else "." if needs_point else ","


def decimal_mark(cells: pa.Array) -> str | None:
    """The decimal mark that the cells prove, if they prove exactly one."""
    cells = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    return _only_mark(_read_with(cells, "."), _read_with(cells, ","))


def parse(cells: pa.Array, decimal: str | None, usual: Callable[[], str | None]) -> np.ndarray:
    """The cells as floats, NaN where there is no number.

    "1,234" follows `decimal`, else the other cells, else the mark that is `usual` in the file.

    >>> parse(pa.array(["1,234", "0,5", "n/a"]), None, lambda: None).tolist()
    [1.234, 0.5, nan]
    """
    if (decimal or usual()) != ",":
        try:
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    if decimal:
        return _read_with(cells, decimal)
    point, comma = _read_with(cells, "."), _read_with(cells, ",")
    mark = _only_mark(point, comma) or usual()
    if mark is None:
        has_comma = pc.match_substring(cells, ",").fill_null(False).to_numpy(zero_copy_only=False)
        unsure = has_comma & ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
        if (
            unsure.any()
            and np.isnan(np.fmin(point, comma)).sum() - cells.null_count < len(cells) / 2
        ):
            raise AmbiguousNumber(int(unsure.argmax()))
    first, second = (comma, point) if mark == "," else (point, comma)
    return np.where(np.isnan(first), second, first)
