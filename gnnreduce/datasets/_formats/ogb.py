"""The raw CSV files of the Open Graph Benchmark (Hu et al., 2020): one graph, or a collection."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from gnnreduce.datasets._collection import Collection, collect, encode_nodes, refuse_node_options
from gnnreduce.datasets._edges import distinct_edges, note_merged
from gnnreduce.datasets._files import DatasetError, check_declared_nodes, read_bytes
from gnnreduce.datasets._formats.numeric_text import read_numbers, to_positions
from gnnreduce.datasets._raw import RawGraph, numbered_ids
from gnnreduce.datasets._request import Request, counted
from gnnreduce.datasets._tables.arrays import describe_arrays, labels_in
from gnnreduce.datasets._tables.features import MAX_CATEGORIES, Column
from gnnreduce.datasets._tables.table import Table
from gnnreduce.datasets._text import to_utf8


def _find(folder: Path, part: str) -> Path | None:
    return next(filter(Path.is_file, (folder / f"{part}.csv{end}" for end in (".gz", ""))), None)


def is_ogb(folder: Path) -> bool:
    return all(_find(folder, part) for part in ("edge", "num-node-list"))


def is_edges_of_a_collection(path: Path, request: Request) -> bool:
    """Such a file numbers the nodes of each graph from 0, so it cannot be read alone."""
    folder = path.parent
    is_edges = path.name in ("edge.csv", "edge.csv.gz") and is_ogb(folder)
    return is_edges and len(_read(folder, "num-node-list", request)) > 1


def _read(folder: Path, part: str, request: Request, rows: int | None = None) -> np.ndarray:
    if (path := _find(folder, part)) is None:
        raise DatasetError(f"{folder / part}.csv.gz: no such file")
    text = to_utf8(path, read_bytes(path), request.charset)
    values = _with_gaps(path, text) if part.endswith("label") else read_numbers(path, text)
    if rows not in (None, len(values)):
        raise DatasetError(
            f"{path}: has {counted(len(values), 'row')} where {rows:,} are declared; a file may be "
            "truncated"
        )
    return values


def _with_gaps(path: Path, text: bytes) -> np.ndarray:
    try:
        frame = pd.read_csv(io.BytesIO(text), header=None, dtype=float, skip_blank_lines=False)
    except ValueError as error:
        raise DatasetError(f"{path}: expected rows of numbers ({error})") from error
    return frame.to_numpy()


def read_ogb(folder: Path, request: Request) -> RawGraph | Collection:
    sizes = _counts(folder, "num-node-list", request)
    edge_counts = _counts(folder, "num-edge-list", request, len(sizes))
    nodes, ends = int(sizes.sum()), _read(folder, "edge", request, int(edge_counts.sum()))
    check_declared_nodes(folder, nodes, len(ends))
    edge_owner = np.repeat(np.arange(len(sizes)), edge_counts)
    if ends.shape[1] != 2:
        raise DatasetError(f"{_find(folder, 'edge')}: has {ends.shape[1]} columns, not 2")
    ends = to_positions(folder / "edge.csv", ends, int(sizes.max()), 0, "node")
    if (outside := ends.max(axis=1) >= sizes[edge_owner]).any():
        raise DatasetError(
            f"{_find(folder, 'edge')}: entry {outside.argmax() + 1:,} refers to a node that its "
            "graph does not have"
        )
    source, target = ends.T + (sizes.cumsum() - sizes)[edge_owner]
    graph = RawGraph(numbered_ids(nodes), source, target)
    graph.edge_table, graph.edge_columns = _describe(folder, "edge", len(ends), request)
    is_one = len(sizes) == 1
    part = "node-label" if is_one else "graph-label"
    if path := _find(folder, part):
        labels = _read(folder, part, request, nodes if is_one else len(sizes))
        graph.y, graph.class_names, graph.label_column = labels_in(path, labels, request)
    splits = sorted(path.parent for path in folder.parent.glob("split/*/train.csv*"))
    if is_one:
        graph.x = _read(folder, "node-feat", request, nodes) if _find(folder, "node-feat") else None
        graph.split = np.stack([_split(s, nodes, request) for s in splits]) if splits else None
        return graph

    name = (folder.resolve().parent if folder.name == "raw" else folder.resolve()).name
    refuse_node_options(folder, request)
    if splits:
        request.notes.append(f"the split in {splits[0]} is not used; a collection's is random")
    graph.x, columns = encode_nodes(
        name, graph, *_describe(folder, "node", nodes, request), request
    )
    edges = distinct_edges(graph, bool(request.directed), request)
    note_merged(graph, edges, request)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return collect(name, graph, owner, numbered_ids(len(sizes)), edges, columns, request)


def _counts(folder: Path, part: str, request: Request, rows: int | None = None) -> np.ndarray:
    counts = _read(folder, part, request, rows)
    if counts.shape[1] != 1 or ((counts < 0) | (counts >= 2**31) | (counts % 1 > 0)).any():
        raise DatasetError(f"{_find(folder, part)}: expected one count on each line")
    return counts[:, 0].astype(np.int64)


def _describe(
    folder: Path, noun: str, rows: int, request: Request
) -> tuple[Table | None, list[Column]]:
    """Small whole numbers are categories, as those of atoms and bonds are."""
    if not _find(folder, f"{noun}-feat"):
        return None, []
    values = _read(folder, f"{noun}-feat", request, rows)
    are_codes = ((values % 1 == 0) & (values >= 0) & (values < MAX_CATEGORIES)).all()
    numbers, kinds = (None, values) if are_codes else (values, None)
    name = f"{noun} feature {{number}}"
    return describe_arrays(folder, numbers, kinds, (name, name))


def _split(folder: Path, nodes: int, request: Request) -> np.ndarray:
    split = np.full(nodes, -1)
    for number, part in enumerate(("train", "valid", "test")):
        chosen = to_positions(
            folder / f"{part}.csv", _read(folder, part, request), nodes, 0, "node"
        )
        if (split[chosen] >= 0).any():
            raise DatasetError(f"{_find(folder, part)}: shares nodes with another part")
        split[chosen] = number
    return split
