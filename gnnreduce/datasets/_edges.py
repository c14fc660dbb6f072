"""From the rows that a file lists to distinct edges, with their weights and features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnreduce._base.extension import NATIVE
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted
from gnnreduce.datasets._tables.features import (
    Column,
    check_size,
    encode,
    feature_names,
    fit_edge_columns,
)
from gnnreduce.datasets._tables.leaks import Label
from gnnreduce.datasets._tables.table import plain_name

# In a list without columns, a smaller share of repeated rows is a slip and not a measurement.
_MANY_REPEATS = 0.01


@dataclass
class Edges:
    index: np.ndarray
    weight: np.ndarray | None
    # How many rows were merged into others.
    merged: int
    attr: np.ndarray | None = None
    # How `attr` was made, in plain values; None if there is none.
    encoding: dict[str, Any] | None = None

    def values(self) -> dict[str, np.ndarray]:
        """What there is for each edge, under PyG's names."""
        named = {"edge_weight": self.weight, "edge_attr": self.attr}
        return {name: values for name, values in named.items() if values is not None}


def distinct_edges(
    graph: RawGraph, directed: bool, request: Request, labels: Sequence[Label] = ()
) -> Edges:
    """The `labels` have a value for each row, which no column of the edges should give away.

    Edges are sorted by source and target. Undirected ones come with the lower end first, and
    then once more, turned round, except for self-loops. A file that lists every edge both ways,
    with equal weights, means the same undirected graph as one that lists each edge once.
    """
    # As in a matrix, a weight of 0 says that there is no edge.
    if graph.weight is not None and not graph.weight.all() and not request.is_older_than(2):
        kept = np.flatnonzero(graph.weight)
        request.notes.append(
            f"left out {counted(len(graph.weight) - len(kept), 'row')} of weight 0, which means no "
            "edge"
        )
        graph, labels = graph.with_rows(kept), [label.take(kept) for label in labels]
    index, weight, merged = NATIVE.merge_edges(
        np.ascontiguousarray(graph.source, np.int32),
        np.ascontiguousarray(graph.target, np.int32),
        None if graph.weight is None else np.ascontiguousarray(graph.weight, np.float64),
        len(graph.ids),
        bool(directed),
    )
    edges = Edges(index.reshape(2, -1), None if graph.weight is None else weight, merged)
    if request.encoding is None:
        _fit_features(edges, graph, directed, request, labels)
    elif encoding := request.remembered("edges"):
        values = _encode_rows(graph, encoding["columns"], request)
        edges.attr, edges.encoding = _Rows(graph, directed).merge(values, encoding), encoding
    return edges


def ignores_weights(column: str, request: Request) -> bool:
    """Whether a column that is named like weights is ignored, now or when the model was trained.

    The encoding records that as a `weight` of "".
    """
    if request.weight:
        return False
    if plain_name(column) in map(plain_name, request.ignore):
        request.notes.append(f"left out the edge weights in column {column!r} (see --weight)")
    elif request.remembered("weight") != "":
        return False
    request.weight = ""
    return True


def note_merged(graph: RawGraph, edges: Edges, request: Request) -> None:
    if edges.merged:
        may_be_arcs = request.directed is None and not graph.directed and graph.order != "arbitrary"
        request.notes.append(
            f"merged {counted(edges.merged, 'repeated edge')}"
            + (", adding up their weights" if edges.weight is not None else "")
            + ("; a row and its reverse are one edge unless you pass --directed" * may_be_arcs)
        )


def edge_feature_names(encoding: dict[str, Any] | None) -> list[str]:
    if not encoding:
        return []
    own = feature_names(encoding["columns"])
    return [
        *own,
        *(f"{end} {own[i]}" for end in ("lowest", "highest") for i in encoding["extremes"]),
        *(f"{name} times row direction" for name in own if encoding["signed"]),
        *["log of row count"] * encoding["count"],
        *["row direction"] * encoding["direction"],
    ]


def _fit_features(
    edges: Edges, graph: RawGraph, directed: bool, request: Request, labels: Sequence[Label]
) -> None:
    """Keeps only the features that tell some edges of this graph from others."""
    columns = []
    if (table := graph.edge_table) is not None:
        free = sorted({*range(len(table.names))} - {*table.matching(request.ignore)})
        if graph.edge_columns:
            columns = [graph.edge_columns[index] for index in free]
        else:
            columns = fit_edge_columns(table, free, labels, request)
    is_ordered = graph.order != "arbitrary"
    repeats_often = is_ordered and edges.merged >= _MANY_REPEATS * len(graph.source)
    has_repeats = bool(edges.merged and (columns or repeats_often))
    has_direction = not directed and is_ordered and (bool(columns) or graph.order == "telling")
    if not len(graph.source) or not (columns or has_repeats or has_direction):
        return
    rows, values = _Rows(graph, directed), _encode_rows(graph, columns, request)
    # Then each direction is an edge with values of its own, as it is in PyG.
    apart = not directed and rows.are_listed_both_ways()
    counts = rows.incidence(apart).sum(axis=1)
    has_direction = has_direction and not apart and len(rows.backward_edges) > 0
    encoding = {
        "columns": columns,
        "apart": apart,
        "extremes": _measures(columns) if counts.max() > 1 else [],
        "signed": has_direction and bool(columns) and rows.has_replies(),
        "count": has_repeats and bool(counts.min() < counts.max()),
        "direction": has_direction,
    }
    if edge_feature_names(encoding):
        edges.attr, edges.encoding = rows.merge(values, encoding), encoding


def _encode_rows(graph: RawGraph, columns: list[Column], request: Request) -> np.ndarray:
    if columns and graph.edge_table is None:
        raise DatasetError(
            f"the edges have no column {columns[0]['name']!r}, which the model was trained on"
        )
    values = None if graph.edge_table is None else encode(graph.edge_table, columns, request)
    return np.empty((len(graph.source), 0), np.float32) if values is None else values


def _measures(columns: list[Column]) -> list[int]:
    """The features whose mean could hide one unusual row: the numbers that are not flags."""
    starts = np.cumsum([0, *(len(feature_names([column])) for column in columns)]).tolist()
    return [
        start
        for start, column in zip(starts, columns, strict=False)
        if column["kind"] == "number" and (column["mean"], column["scale"]) != (0, 1)
    ]


class _Rows:
    """Which of the distinct edges each row is: as it was written, and turned round."""

    def __init__(self, graph: RawGraph, directed: bool) -> None:
        source, target = graph.source.astype(np.int64), graph.target.astype(np.int64)
        is_swapped = (source > target) & (not directed)
        keys = np.where(is_swapped, target << 32 | source, source << 32 | target)
        pairs, pair = np.unique(keys, return_inverse=True)
        has_mirror = (pairs >> 32 != pairs & 0xFFFFFFFF) & (not directed)
        mirror = (len(pairs) - 1 + has_mirror.cumsum())[pair]
        self.edges = len(pairs) + int(has_mirror.sum())
        self.forward_edges = np.where(is_swapped, mirror, pair)
        self.backward_rows = np.flatnonzero(has_mirror[pair])
        self.backward_edges = np.where(is_swapped, pair, mirror)[self.backward_rows]
        self.is_written = np.bincount(self.forward_edges, minlength=self.edges) > 0

    def are_listed_both_ways(self) -> bool:
        return bool(len(self.backward_edges) and self.is_written.all())

    def has_replies(self) -> bool:
        """Whether some pair of nodes has rows in both directions."""
        return bool(self.is_written[self.backward_edges].any())

    def incidence(self, apart: bool, backward: int = 1) -> sp.csr_array:
        """Edges by rows: 1 where the row is the edge, and `backward` where it is its reverse.

        If the directions are kept `apart`, only an edge with no row of its own takes the others.
        """
        count = len(self.forward_edges)
        taken = ~self.is_written[self.backward_edges] if apart else slice(None)
        edges = np.append(self.forward_edges, self.backward_edges[taken])
        rows = np.append(np.arange(count), self.backward_rows[taken])
        signs = np.full(len(rows), backward, np.float32)
        signs[:count] = 1
        return sp.csr_array((signs, (edges, rows)), (self.edges, count))

    def merge(self, values: np.ndarray, encoding: dict[str, Any]) -> np.ndarray:
        """The features of the edges, in the order of `edge_feature_names`, from the rows'."""
        check_size("the edges", self.edges, len(edge_feature_names(encoding)))
        signed = self.incidence(encoding["apart"], backward=-1)
        counts = np.diff(signed.indptr).astype(np.float32)[:, None]
        blocks = [abs(signed) @ values / counts]
        if encoding["extremes"]:
            grouped = values[:, encoding["extremes"]][signed.indices]
            blocks += [
                end.reduceat(grouped, signed.indptr[:-1]) for end in (np.minimum, np.maximum)
            ]
        if encoding["signed"]:
            blocks.append(signed @ values / counts)
        if encoding["count"]:
            blocks.append(np.log(counts))
        if encoding["direction"]:
            blocks.append(signed.sum(axis=1)[:, None] / counts)
        return np.concatenate(blocks, axis=1, dtype=np.float32)
