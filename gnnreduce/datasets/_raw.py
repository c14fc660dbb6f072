"""What a format's reader hands back."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    # Class numbers with -1 for none, or floats with NaN.
    y: np.ndarray | None = None
    class_names: list[str] = field(default_factory=list)
    # Which column the labels came from, where that was a choice.
    label_column: str | None = None
    # 0 for training, 1 for validation, 2 for test and -1 for none; a row for each, if several.
    split: np.ndarray | None = None
    # With two kinds of node, what the ids of the sources and of the targets start with.
    sides: tuple[str, str] | None = None
    # The other columns of the edges, as text, and their encoding if the format fixes it.
    edge_table: Table | None = None
    edge_columns: list[dict[str, Any]] = field(default_factory=list)
    # Whether the first column of `edge_table` says which of many graphs each edge belongs to.
    is_collection: bool = False
    # Whether it means something which end of an edge is written first.
    order: Literal["arbitrary", "unknown", "telling"] = "arbitrary"
    # Unlike counts or amounts, ratings mean nothing when they are added up.
    has_ratings: bool = False

    def with_rows(self, rows: np.ndarray) -> "RawGraph":
        """The same nodes, with only these of the listed edges."""
        return replace(
            self,
            source=self.source[rows],
            target=self.target[rows],
            weight=None if self.weight is None else self.weight[rows],
            edge_table=None if self.edge_table is None else self.edge_table.take(rows),
        )


def numbered_ids(count: int, start: int = 0) -> pa.Array:
    return pa.array(np.arange(start, start + count)).cast(pa.string())


def on_side(side: str, ids: pa.Array | pa.ChunkedArray) -> Any:
    return pc.binary_join_element_wise(side, ids, " ")


def between(
    rows: pa.Array, columns: pa.Array, source: np.ndarray, target: np.ndarray, weight: Any
) -> RawGraph:
    """The graph of a matrix whose rows and columns are different nodes."""
    ids = pa.concat_arrays([on_side("row", rows), on_side("column", columns)])
    return RawGraph(ids, source, target + len(rows), weight, sides=("row", "column"))
