"""Collections of graphs in the TU format (Morris et al., 2020)."""

import zipfile
from pathlib import Path

import numpy as np

from gnnreduce.datasets._collection import Collection, collect, encode_nodes, refuse_node_options
from gnnreduce.datasets._edges import distinct_edges
from gnnreduce.datasets._files import ZIP_MAGIC, DatasetError, files_in, open_zip, read_bytes
from gnnreduce.datasets._formats.numeric_text import read_numbers, to_positions
from gnnreduce.datasets._raw import RawGraph, numbered_ids
from gnnreduce.datasets._request import Request, counted
from gnnreduce.datasets._tables.arrays import describe_arrays, labels_in
from gnnreduce.datasets._tables.features import Column
from gnnreduce.datasets._tables.table import Table
from gnnreduce.datasets._text import to_utf8

REQUIRED = ("A", "graph_indicator")
OPTIONAL = tuple(
    f"{noun}_{part}" for noun in ("graph", "node", "edge") for part in ("labels", "attributes")
)


class _Folder:
    """The files of one collection. In an `archive`, `folder` starts with the archive's path."""

    def __init__(
        self, folder: Path, name: str, request: Request, archive: zipfile.Path | None = None
    ) -> None:
        self.folder, self.name, self.request, self.archive = folder, name, request, archive

    def path(self, part: str) -> Path:
        return self.folder / f"{self.name}_{part}.txt"

    def has(self, part: str) -> bool:
        return ((self.archive or self.folder) / self.path(part).name).exists()

    def read(self, part: str, width: int | None = None) -> np.ndarray:
        path = self.path(part)
        if not self.has(part):
            raise DatasetError(f"{path}: no such file")
        data = (self.archive / path.name).read_bytes() if self.archive else read_bytes(path)
        values = read_numbers(path, to_utf8(path, data, self.request.charset))
        if width is not None and values.shape[1] != width:
            raise DatasetError(f"{self.path(part)}: has {values.shape[1]} columns, not {width}")
        return values

    def optional(self, part: str, rows: int, noun: str) -> np.ndarray | None:
        if not self.has(part):
            return None
        values = self.read(part)
        if len(values) != rows:
            raise DatasetError(
                f"{self.path(part)}: has {counted(len(values), 'row')} for {counted(rows, noun)}; "
                "a file may be truncated"
            )
        return values


def read_tu(folder: Path, name: str, request: Request) -> Collection:
    return _read(_Folder(folder, name, request))


def read_tu_zip(path: Path, request: Request) -> Collection | None:
    """None unless the file is an archive that holds a collection."""
    if not path.is_file():  # A pipe can be read only once.
        return None
    with path.open("rb") as file:
        if file.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
            return None
    with open_zip(path) as archive:
        ending = "_graph_indicator.txt"
        found = [m.filename for m in files_in(archive) if m.filename.endswith(ending)]
        if len(found) > 1:
            raise DatasetError(f"{path}: holds {len(found)} collections; unpack it and name one")
        if not found:
            return None
        inner, slash, name = found[0].removesuffix(ending).rpartition("/")
        folder = Path(f"{path}/{inner}")
        return _read(_Folder(folder, name, request, zipfile.Path(archive, inner + slash)))


def _read(files: _Folder) -> Collection:
    request = files.request
    refuse_node_options(files.folder, request)
    indicator = files.read("graph_indicator", 1)[:, 0]
    nodes = len(indicator)
    owner = to_positions(files.path("graph_indicator"), indicator, nodes, 1, "graph")
    if (np.diff(owner) < 0).any():
        raise DatasetError(f"{files.path('graph_indicator')}: the graphs are not in order")
    count = int(owner[-1]) + 1
    source, target = to_positions(files.path("A"), files.read("A", 2), nodes, 1, "node").T
    if (crossing := owner[source] != owner[target]).any():
        raise DatasetError(
            f"{files.path('A')}: entry {crossing.argmax() + 1:,} joins two different graphs"
        )
    listed = RawGraph(numbered_ids(nodes, 1), source, target)
    listed.edge_table, listed.edge_columns = _describe(files, "edge", len(source))
    edges = distinct_edges(listed, bool(request.directed), request)
    if merged := edges.merged:
        # Cut short, a file that lists each edge both ways has some one way only.
        arcs, back = np.unique(source << 32 | target), np.unique(target << 32 | source)
        mirrored = np.isin(arcs, back)[arcs >> 32 != arcs & 0xFFFFFFFF]
        is_uneven = not request.directed and mirrored.any() and not mirrored.all()
        request.notes.append(
            f"merged {counted(merged, 'edge')} listed twice while others are listed once; "
            f"{files.path('A').name} may be truncated"
            if is_uneven
            else f"merged {counted(merged, 'repeated edge')}"
        )

    listed.x, columns = encode_nodes(files.name, listed, *_describe(files, "node", nodes), request)
    listed.y, listed.class_names, listed.label_column = _graph_labels(files, count)
    return collect(files.name, listed, owner, numbered_ids(count, 1), edges, columns, request)


def _graph_labels(files: _Folder, count: int) -> tuple[np.ndarray | None, list[str], str | None]:
    request = files.request
    # The format keeps classes in the labels, and the targets of a regression in the attributes.
    parts = ["graph_labels", "graph_attributes"][:: -1 if request.known_task() == "regress" else 1]
    part = next(filter(files.has, parts), parts[0])
    if (labels := files.optional(part, count, "graph")) is not None:
        return labels_in(files.path(part), labels, request, part == "graph_attributes")
    if request.label:
        raise DatasetError(f"{files.folder}: --label does not apply to this collection of graphs")
    return None, [], None


def _describe(files: _Folder, noun: str, rows: int) -> tuple[Table | None, list[Column]]:
    """The attributes and labels of the nodes or of the edges, and their encoding."""
    numbers, kinds = (files.optional(f"{noun}_{p}", rows, noun) for p in ("attributes", "labels"))
    names = f"{noun} attribute {{number}}", f"{noun} label {{number}}"
    return describe_arrays(files.folder, numbers, kinds, names)
