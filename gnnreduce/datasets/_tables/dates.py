"""Dates and times as features: how late each is, its hour and its day of the week."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from gnnreduce.datasets._attributes import words_of
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._tables.table import are_dates

_PERIODS = {"hour": 86_400, "weekday": 7 * 86_400}
# The forms in which Unix time is counted, and how many of each make a second.
_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "epoch", "at"}
# A zone after the clock is left out: the hour that says something about a person is the local one.
_MOMENT = (
    r"^(?:(?P<day>[^:]+?)(?:[T ]|$))??(?:(?P<hours>\d\d?):(?P<minutes>\d\d)"
    r"(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<half>(?i:[ap]m))? ?(?:[A-Z]{1,4}|[-+][\d:]+)?)?$"
)


def fit_date(name: str, cells: pa.Array) -> dict[str, Any] | str | None:
    """The column's description, or the reason for leaving it out; None if it holds no times."""
    if not (forms := _possible_forms(name, cells)):
        return None
    form, seconds, is_ambiguous = _best_reading(cells, forms)
    if not len(seconds := seconds[np.isfinite(seconds)]):
        return "dates in an unknown form (write them as 2024-01-31)"
    spread = np.ptp(seconds)
    parts = {"date": form != "clock", "hour": np.ptp(seconds % _PERIODS["hour"]) > 0}
    parts["weekday"] = spread > _PERIODS["weekday"]
    # 01/02/2024 may be in January or in February, but its hour is the same in both.
    if is_ambiguous:
        parts["date"] = parts["weekday"] = False
    if not any(parts.values()):
        return "dates whose day and month could be swapped (write them as 2024-01-31)"
    return {
        "kind": "date",
        "form": form,
        "parts": [part for part, is_used in parts.items() if is_used],
        "middle": float(seconds.min() + spread / 2),
        "scale": float(spread / 2) or 1.0,
        "flag_missing": len(seconds) < len(cells),
    }


def date_names(column: dict[str, Any]) -> list[str]:
    name, parts = column["name"], column["parts"]
    waves = [
        f"{name} {part} {wave}" for part in _PERIODS if part in parts for wave in ("sin", "cos")
    ]
    return [name] * ("date" in parts) + waves


def encode_dates(path: Path, cells: pa.Array, column: dict[str, Any]) -> np.ndarray:
    """A row for each cell, of NaN where it holds no time."""
    seconds, features = _seconds(cells, column["form"]), []
    # A later file may write its dates in another form, as it does once a spreadsheet has saved it.
    if (known := np.isfinite(seconds).sum()) < len(cells) - cells.null_count:
        needs_day = column["parts"] != ["hour"]
        forms = [f for f in _possible_forms(column["name"], cells) if f != "clock" or not needs_day]
        _, other, is_ambiguous = _best_reading(cells, [column["form"], *forms])
        if np.isfinite(other).sum() > known:
            if is_ambiguous and needs_day:
                raise DatasetError(
                    f"{path}: day and month could be swapped in column {column['name']!r}; write "
                    "its dates as 2024-01-31"
                )
            seconds = other
    if "date" in column["parts"]:
        # New data is usually later than all of training, where a model has learnt nothing.
        features.append(np.clip((seconds - column["middle"]) / column["scale"], -1, 1))
    for part, period in _PERIODS.items():
        if part in column["parts"]:
            angle = seconds % period * (2 * np.pi / period)
            features += [np.sin(angle), np.cos(angle)]
    return np.stack(features, axis=1)


def _best_reading(cells: pa.Array, forms: list[str]) -> tuple[str, np.ndarray, bool]:
    """The first form that reads the most cells, its seconds, and whether an equal one disagrees."""
    readings = {form: _seconds(cells, form) for form in forms}
    known = {form: int(np.isfinite(seconds).sum()) for form, seconds in readings.items()}
    form, *rivals = [form for form in readings if known[form] == max(known.values())]
    differ = (not np.array_equal(readings[form], readings[f], equal_nan=True) for f in rivals)
    return form, readings[form], any(differ)


def _possible_forms(name: str, cells: pa.Array) -> list[str]:
    sample = cells.drop_null()[:200]
    days = pc.struct_field(pc.extract_regex(sample, _MOMENT), "day")
    if set(days.to_pylist()) == {""}:
        return ["clock"]
    if are_dates(sample) and (first := days[0].as_py()):
        if first[:4].isdecimal():
            return ["ISO8601"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They say that only one order of day and month fits.
            # pandas does not guess a year of two digits, which spreadsheets write.
            return [
                guess_datetime_format(first, dayfirst=is_day_first) or short
                for is_day_first, short in ((False, "%m/%d/%y"), (True, "%d/%m/%y"))
            ]
    if _TIME_WORDS.isdisjoint(words_of(name)):
        return []
    # From 1973 to 2096. Smaller numbers are durations, years, or dates such as 20240131.
    counts = _seconds(sample, "s")
    return [
        unit
        for unit, each in _UNITS.items()
        if ((counts > 1e8 * each) & (counts < 4e9 * each)).all()
    ]


def _seconds(cells: pa.Array, form: str) -> np.ndarray:
    """Since 1970, or for a clock since midnight; NaN where a cell is not in this form."""
    if form in _UNITS:
        counts = pc.if_else(pc.match_substring_regex(cells, r"^\d+(\.\d+)?$"), cells, None)
        return _floats(counts) / _UNITS[form]
    moments = pc.extract_regex(cells, _MOMENT)
    day, *clock, half = (pc.struct_field(moments, i) for i in range(5))
    hours, minutes, seconds = (_floats(pc.utf8_lpad(part, 1, "0")) for part in clock)
    half = pc.utf8_lower(half).to_numpy(zero_copy_only=False)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    seconds = seconds + 60 * minutes + 3600 * hours
    if form == "clock":
        return np.where(day.to_numpy(zero_copy_only=False) == "", seconds, np.nan)
    days = day.fill_null("").dictionary_encode()
    starts = pd.to_datetime(days.dictionary.to_pandas(), format=form, errors="coerce", utc=True)
    since = starts.dt.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")
    return seconds + (since / np.timedelta64(1, "s"))[days.indices.to_numpy()]


def _floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
