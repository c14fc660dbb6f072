"""What a format's reader hands back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gnnreduce.datasets._tables.table import Table


@dataclass
class RawGraph:
    """A graph as its file lists it. `source` and `target` are positions in `ids`."""

    ids: pa.Array
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    directed: bool = False
    # Node attributes, one row per id, for formats that name their columns.
    table: Table | None = None
    # Formats that hold ready arrays fill these instead. `x` is dense or SciPy sparse.
    x: Any = None
    y: np.ndarray | None = None
    class_names: list[str] = field(default_factory=list)
    # 0 for training, 1 for validation, 2 for test and -1 for none.
    split: np.ndarray | None = None


def numbered_ids(count: int, start: int = 0) -> pa.Array:
    return pa.array(np.arange(start, start + count)).cast(pa.string())
