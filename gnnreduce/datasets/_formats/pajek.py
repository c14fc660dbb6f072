"""Pajek `.net` files. networkx refuses those without vertex lines and misreads `*Edgeslist`."""

import io
import math
import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnreduce.datasets._files import DatasetError, check_declared_nodes
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table

_OF_EDGES = ("arcs", "edges", "arcslist", "edgeslist", "matrix")
# These have a number for each vertex, below a `*Vertices` line of their own.
_OF_VERTICES = ("partition", "vector")
_UNUSED = ("permutation", "cluster", "hierarchy")
_RELATION = re.compile(r'\S+?\s*:\s*(\d+)\s*"?([^"]*)')
_QUOTED_VERTEX = re.compile(r'\S+\s*"([^"]*)"')
# What may follow a name besides coordinates: a shape, a drawing parameter or times in brackets.
_DRAWING = re.compile(
    r"ellipse|box|diamond|triangle|cross|empty|house|man|woman|[sxy]_(size|fact)"
    r"|ic|bc|bw|lc|lr|lphi|phi|fos|font|\[[\d*,-]+\]"
)


class _Network:
    """What the lines say, which are given to `read` one by one."""

    def __init__(self) -> None:
        self.count: int | None = None
        # In a two-mode network, how many of the vertices are of the first kind.
        self.first_mode = 0
        self.section, self.matrix_row, self.relation = "", 0, ""
        self.names: dict[int, str] = {}
        self.spaced: list[str] = []
        self.edges: list[tuple[int, int, float, bool]] = []
        self.relation_names: dict[str, str] = {}
        self.relations: list[str] = []  # One for each edge.
        self.columns: list[tuple[str, list[str]]] = []
        self.unused: list[str] = []

    def read(self, line: str) -> None:
        cells = line.split()
        if line.startswith("*"):
            self._begin(line, cells)
        elif self.section in _OF_VERTICES:
            self.columns[-1][1].extend(cells)
        elif self.section in _UNUSED:
            pass
        elif self.count is None:
            raise ValueError("expected *Vertices first")
        elif self.section == "vertices":
            match = _QUOTED_VERTEX.match(line)
            name = match[1] if match else _unquoted_name(cells[1:])
            self.names[self._vertex(cells[0])] = name or cells[0]
            if not match and " " in name:
                self.spaced.append(name)
        else:
            own = re.match(r"(\d+):\s*(?=\S)", line)
            self._add_edges(line[own.end() :].split() if own else cells)
            added = len(self.edges) - len(self.relations)
            self.relations += [own[1] if own else self.relation] * added

    def end_section(self) -> None:
        if self.section == "matrix" and self.matrix_row < (rows := self._matrix_shape()[0]):
            raise ValueError(f"the matrix has {self.matrix_row} of {rows} rows; it is truncated")

    def _begin(self, line: str, cells: list[str]) -> None:
        self.end_section()
        section = cells[0][1:].lower().partition(":")[0]
        title = line[len(cells[0]) :].strip(' \t"')
        if section == "vertices" and self.section in _OF_VERTICES + _UNUSED:
            return
        is_known = section in ("network", "vertices", *_OF_EDGES, *_OF_VERTICES, *_UNUSED)
        if not is_known or (section == "vertices" and self.count is not None):
            raise ValueError(f"unexpected section {cells[0]}; only one network is read")
        self.section, self.matrix_row = section, 0
        if section == "vertices":
            if len(cells) < 2 or not cells[1].isdecimal():
                raise ValueError("*Vertices needs the number of vertices")
            self.count = int(cells[1])
            self.first_mode = int(cells[2]) if cells[2:] and cells[2].isdecimal() else 0
        elif section in _OF_VERTICES:
            self.columns.append((title or section, []))
        elif section in _UNUSED:
            self.unused.append(cells[0])
        else:
            self.relation, name = match.groups() if (match := _RELATION.match(line)) else ("", "")
            if name:
                self.relation_names[self.relation] = name.strip()

    def _vertex(self, cell: str) -> int:
        if not cell.isdecimal() or not 1 <= int(cell) <= (self.count or 0):
            raise ValueError(f"{quoted([cell])} is not a vertex from 1 to {self.count}")
        return int(cell) - 1

    def _matrix_shape(self) -> tuple[int, int]:
        count = self.count or 0
        return (
            (self.first_mode, count - self.first_mode)
            if 0 < self.first_mode < count
            else (count, count)
        )

    def _add_edges(self, cells: list[str]) -> None:
        section, vertex = self.section, self._vertex
        if section == "matrix":
            height, width = self._matrix_shape()
            if len(cells) != width or self.matrix_row == height:
                raise ValueError(f"the matrix is not {height} × {width}")
            # The columns of a two-mode matrix are the vertices of the second kind.
            row = enumerate(map(_weight, cells), (self.count or 0) - width)
            arcs = width == self.count
            self.edges += [(self.matrix_row, column, value, arcs) for column, value in row if value]
            self.matrix_row += 1
        elif section.endswith("list"):
            start, arcs = vertex(cells[0]), section == "arcslist"
            self.edges += [(start, vertex(cell), math.nan, arcs) for cell in cells[1:]]
        elif len(cells) < 2:
            raise ValueError("the edge has no target; the file may be truncated")
        else:
            weight = _weight(cells[2]) if cells[2:] and looks_numeric(cells[2]) else math.nan
            self.edges.append((vertex(cells[0]), vertex(cells[1]), weight, section == "arcs"))


def read_pajek(path: Path, text: bytes, request: Request) -> RawGraph:
    network, number = _Network(), 0
    try:
        for number, raw in enumerate(io.BytesIO(text), 1):  # noqa: B007
            if (line := raw.decode().strip()) and not line.startswith(("%", "#")):
                network.read(line)
        network.end_section()
    except ValueError as error:
        raise DatasetError(f"{path}, line {number}: {error}") from None
    count, names, edges, spaced = network.count, network.names, network.edges, network.spaced
    if count is None or not edges:
        raise DatasetError(f"{path}: lists no edges; it may be truncated")
    check_declared_nodes(path, count, len(edges) + len(names))

    if network.unused:
        request.notes.append(f"{path.name} has unused sections: {quoted(network.unused)}")
    if spaced:
        request.notes.append(
            f"{path.name} has {counted(len(spaced), 'unquoted name')} of several words, read as "
            f"{quoted(spaced)}; put a name in quotes to mark where it ends"
        )
    ids = [names.get(i, str(i + 1)) for i in range(count)]
    if len(set(ids)) < count:
        request.notes.append(f"vertex names repeat in {path.name}, so the ids are their numbers")
        ids = [str(i + 1) for i in range(count)]
    source, target, weights, is_arc = map(np.array, zip(*edges, strict=True))
    given = None if np.isnan(weights).all() else np.nan_to_num(weights, nan=1.0)
    table = _vertex_table(path, network.columns, count)
    graph = RawGraph(pa.array(ids), source, target, given, bool(is_arc.any()), table)
    if len(set(network.relations)) > 1:
        relations = [network.relation_names.get(key, key or "unnamed") for key in network.relations]
        graph.edge_table = Table(path, ["relation"], [pa.chunked_array([relations])])
        request.notes.append(
            f"the relations ({quoted(dict.fromkeys(relations), 8)}) of {path.name} are one graph, "
            "whose edge column 'relation' tells them apart"
        )
    if graph.directed and request.directed is not False:
        back = np.flatnonzero(~is_arc & (source != target))
        graph = graph.with_rows(np.append(np.arange(len(source)), back))
        graph.source[len(source) :], graph.target[len(source) :] = target[back], source[back]
    return graph


def _vertex_table(path: Path, columns: list[tuple[str, list[str]]], count: int) -> Table | None:
    for name, cells in columns:
        if len(cells) != count:
            raise DatasetError(
                f"{path}: {name!r} has {counted(len(cells), 'value')} for {count:,} vertices; the "
                "file may be truncated"
            )
    arrays = [pa.chunked_array([cells]) for _, cells in columns]
    names = [name for name, _ in columns]
    return Table(path, names, arrays, lambda row: f"vertex {row + 1}") if columns else None


def _unquoted_name(words: list[str]) -> str:
    """The words before a vertex's coordinates or shape.

    >>> _unquoted_name("Route 66 0.1 0.5 box".split())
    'Route 66'
    """
    for end in range(1, len(words)):
        numbers = list(takewhile(looks_numeric, words[end : end + 3]))
        in_name = len(numbers) == 3 and numbers[0].isdecimal() and int(numbers[0]) > 1
        in_name = in_name and all("." in number for number in numbers[1:])
        if (len(numbers) > 1 and not in_name) or _DRAWING.fullmatch(words[end]):
            return " ".join(words[:end])
    return " ".join(words)


def _weight(cell: str) -> float:
    weight = float(cell.replace(",", "."))
    if not math.isfinite(weight):
        raise ValueError(f"the weight {quoted([cell])} is not finite")
    return weight
