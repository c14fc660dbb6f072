"""Writes predictions so that text stays text."""

import csv
import io
import logging
import math
import os
import re
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd

from gnnreduce.datasets._files import COMPRESSED_SUFFIXES
from gnnreduce.training._files.writing import own_descriptor, write_atomically
from gnnreduce.training._settings import TrainingError

# CSV under one of these names would be a file that its program cannot open.
_OTHER_FORMATS = (
    *COMPRESSED_SUFFIXES,
    *(".xls", ".ods", ".json", ".jsonl", ".feather", ".npz", ".npy", ".pt", ".pkl", ".h5"),
)
# A negative number is no formula, and is a usual name for a class.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@＝＋－＠]|[\t\r])")
_REWRITTEN = re.compile(r"0\d+|\d{12,}|\d+[eE][-+]?\d+|\d+\.\d*0|\d{1,4}([-/]\d{1,4}){1,2}")
# XlsxWriter lets an escape through if it overlaps another, and some versions take `<r>...</r>` for
# markup. Cut into the runs of a rich string, such text stays as it is.
_MARKUP = re.compile(r"(?i)(?<=_)(?=x[\da-f]{4}_x)|(?<=_x[\da-f]{4}_)(?=x)|(?<=\A<)(?=r>)")
_SHEET_ROWS = 1_048_576


def _defuse(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def to_csv(predictions: pd.DataFrame, separator: str = ",") -> str:
    """Quotes all text, and puts an apostrophe before text that would start a formula."""
    text = io.StringIO()
    # A header may hold a class's name, at which a spreadsheet with another separator must not cut.
    is_plain = all(re.fullmatch(r"\w+", str(name)) for name in predictions)
    quoting: Any = csv.QUOTE_MINIMAL if is_plain else csv.QUOTE_ALL
    header = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting)
    header.writerow(map(_defuse, predictions))
    # As Python's floats they would be written with 17 digits, of which 9 mean anything.
    singles = predictions.select_dtypes("float32").columns
    predictions = predictions.astype(dict.fromkeys(singles, str)).astype(
        dict.fromkeys(singles, float)
    )
    cells = predictions.astype(object).where(predictions.notna(), "")
    rows = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    rows.writerows(map(_defuse, row) for row in cells.itertuples(index=False, name=None))
    return text.getvalue()


def _write_workbook(table: pd.DataFrame, file: IO[bytes]) -> None:
    from xlsxwriter import Workbook

    if len(table) >= _SHEET_ROWS:
        raise TrainingError(
            f"{len(table):,} predictions do not fit in a worksheet; write .csv or .parquet"
        )
    with Workbook(file, {"in_memory": True}) as book:
        sheet, plain = book.add_worksheet("predictions"), book.add_format()
        for row, cells in enumerate(chain([table.columns], table.itertuples(index=False))):
            # Never `sheet.write`, which makes formulas and links of text.
            for column, cell in enumerate(cells):
                if pd.isna(cell) is True:
                    continue
                if isinstance(cell, float) and math.isfinite(cell):
                    is_cut = sheet.write_number(row, column, cell)
                elif len(runs := _MARKUP.split(str(cell))) > 1:
                    is_cut = sheet.write_rich_string(row, column, plain, *runs)
                else:
                    is_cut = sheet.write_string(row, column, str(cell))
                if is_cut:
                    raise TrainingError(
                        f"{str(cell)[:20]!r} in row {row + 1:,}, column {column + 1:,} does not "
                        "fit in a worksheet; write .csv or .parquet"
                    )


def predictions_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise TrainingError(f"{path}: cannot write {suffix}; use .csv, .tsv, .xlsx or .parquet")
    return suffix


def write_predictions(predictions: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes a table of predictions or embeddings, so that no text in it becomes a formula.

    Args:
        predictions: A table from `Result.predictions`, `Classifier.predict` or `Classifier.embed`.
            An index named `id` becomes the first column. A table with no rows gives its header.
        path: The file to write, as `.xlsx`, `.parquet` or `.tsv` if its name ends so, and else as
            CSV. One that is already there is replaced whole or not at all.

    Example:
        >>> import tempfile
        >>> from pathlib import Path
        >>> import pandas as pd
        >>> table = pd.DataFrame({"id": ["ann", "=bob"], "prediction": [1.5, 2.0]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_predictions(table, f"{folder}/out.csv")
        ...     print(Path(folder, "out.csv").read_text(), end="")
        id,prediction
        "ann",1.5
        "'=bob",2.0
    """
    if not isinstance(predictions, pd.DataFrame):
        raise TrainingError(f"predictions must be a DataFrame, got {type(predictions).__name__}")
    if predictions.index.name == "id":
        predictions = predictions.reset_index()
    suffix = predictions_format(path)
    with write_atomically(path) as file:
        if suffix == ".xlsx":
            _write_workbook(predictions, file)
        elif suffix == ".parquet":
            predictions.to_parquet(file, index=False)
        else:
            text = to_csv(predictions, "\t" if suffix == ".tsv" else ",")
            # Excel reads UTF-8 only after a byte-order mark, which is no use amid a stream.
            is_plain = text.isascii() or own_descriptor(path) is not None
            file.write(text.encode("utf-8" if is_plain else "utf-8-sig"))
            _warn_of_rewritten_text(predictions, Path(path))


def _warn_of_rewritten_text(predictions: pd.DataFrame, path: Path) -> None:
    for name in ("id", "prediction"):
        cells = (str(cell) for cell in predictions.get(name, ()) if not isinstance(cell, float))
        if example := next(filter(_REWRITTEN.fullmatch, cells), None):
            logging.getLogger("gnnreduce").warning(
                f"a spreadsheet may turn {example!r} in {path.name} into a number or a date; "
                f"write {path.stem}.xlsx to keep it text"
            )
            return
