"""Text that holds only numbers: the files of a TU folder, or the body of a Matrix Market file."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import quoted


def read_numbers(
    path: Path, text: bytes, first_line: int = 1, separators: bytes = b",;"
) -> np.ndarray:
    """A row of floats for each line that is not blank. Spaces separate, as do `separators`."""
    if separators and re.search(rb'[;"\t]', text) and (comma := re.search(rb"\d,\d", text)):
        number = first_line + text.count(b"\n", 0, comma.start())
        raise DatasetError(
            f"{path}, line {number}: a comma seems to be inside a number; this format has decimal "
            "points, and commas between numbers"
        )
    text = text.translate(bytes.maketrans(separators + b"#", b" " * len(separators) + b"%"), b'"')
    try:
        frame = pd.read_csv(
            io.BytesIO(text), sep=r"\s+", header=None, dtype=np.float64, comment="%", quoting=3
        )
        if np.isfinite(values := frame.to_numpy()).all():
            return values
    except pd.errors.EmptyDataError:
        return np.empty((0, 0))
    except ValueError:
        pass
    width = None
    for number, line in enumerate(io.BytesIO(text), first_line):
        cells = line.decode().partition("%")[0].split()
        width = width or len(cells)
        if cells and (len(cells) != width or not all(map(_is_finite, cells))):
            raise DatasetError(
                f"{path}, line {number}: expected {width} finite numbers, found "
                f"{quoted([line.decode().strip()])}; the file is malformed or truncated"
            )
    raise DatasetError(f"{path}: holds something other than rows of numbers")


def _is_finite(cell: str) -> bool:
    try:
        return cell.isascii() and bool(np.isfinite(float(cell)))
    except ValueError:
        return False


def to_positions(path: Path, values: np.ndarray, count: int, start: int, noun: str) -> np.ndarray:
    """Whole numbers from `start`, `count` of them in all, as positions from 0."""
    bad = (values < start) | (values >= start + count) | (values != np.floor(values))
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        raise DatasetError(
            f"{path}: entry {place[0] + 1:,} refers to {noun} {values[place]:.15g}, "
            f"outside {start} to {start + count - 1}"
        )
    return values.astype(np.int64) - start
