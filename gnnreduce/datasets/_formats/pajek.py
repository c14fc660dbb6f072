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

_SECTIONS = ("network", "vertices", "arcs", "edges", "arcslist", "edgeslist", "matrix")
_QUOTED_VERTEX = re.compile(r'\S+\s*"([^"]*)"')
# What may follow a name besides coordinates: a shape, a drawing parameter or times in brackets.
_DRAWING = re.compile(
    r"ellipse|box|diamond|triangle|cross|empty|house|man|woman|[sxy]_(size|fact)"
    r"|ic|bc|bw|lc|lr|lphi|phi|fos|font|\[[\d*,-]+\]"
)


def read_pajek(path: Path, text: bytes, request: Request) -> RawGraph:
    count, section, matrix_row = None, "", 0
    names: dict[int, str] = {}
    spaced: list[str] = []
    edges: list[tuple[int, int, float, bool]] = []

    def vertex(cell: str) -> int:
        if not cell.isdecimal() or not 1 <= int(cell) <= (count or 0):
            raise ValueError(f"{quoted([cell])} is not a vertex from 1 to {count}")
        return int(cell) - 1

    for number, raw in enumerate(io.BytesIO(text), 1):
        line = raw.decode().strip()
        cells = line.split()
        if not cells or line.startswith(("%", "#")):
            continue
        try:
            if line.startswith("*"):
                section, matrix_row = cells[0][1:].lower(), 0
                if section not in _SECTIONS or (section == "vertices" and count is not None):
                    raise ValueError(f"unexpected section {cells[0]}; only one network is read")
                if section == "vertices":
                    if len(cells) < 2 or not cells[1].isdecimal():
                        raise ValueError("*Vertices needs the number of vertices")
                    count = int(cells[1])
            elif count is None:
                raise ValueError("expected *Vertices first")
            elif section == "vertices":
                match = _QUOTED_VERTEX.match(line)
                name = match[1] if match else _unquoted_name(cells[1:])
                names[vertex(cells[0])] = name or cells[0]
                if not match and " " in name:
                    spaced.append(name)
            elif section == "matrix":
                if len(cells) != count or matrix_row == count:
                    raise ValueError(f"the matrix is not {count} × {count}")
                row = enumerate(map(_weight, cells))
                edges += [(matrix_row, column, value, True) for column, value in row if value]
                matrix_row += 1
            elif section.endswith("list"):
                start, arcs = vertex(cells[0]), section == "arcslist"
                edges += [(start, vertex(cell), math.nan, arcs) for cell in cells[1:]]
            elif len(cells) < 2:
                raise ValueError("the edge has no target; the file may be truncated")
            else:
                weight = _weight(cells[2]) if cells[2:] and looks_numeric(cells[2]) else math.nan
                edges.append((vertex(cells[0]), vertex(cells[1]), weight, section == "arcs"))
        except ValueError as error:
            raise DatasetError(f"{path}, line {number}: {error}") from None
    if count is None or not edges:
        raise DatasetError(f"{path}: lists no edges; it may be truncated")
    if section == "matrix" and matrix_row < count:
        raise DatasetError(f"{path}: the matrix has {matrix_row} of {count} rows; it is truncated")
    check_declared_nodes(path, count, len(edges) + len(names))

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
    directed = bool(is_arc.any())
    if directed and request.directed is not False:
        back = ~is_arc & (source != target)
        source, target = np.append(source, target[back]), np.append(target, source[back])
        weights = np.append(weights, weights[back])
    given = None if np.isnan(weights).all() else np.nan_to_num(weights, nan=1.0)
    return RawGraph(pa.array(ids), source, target, given, directed)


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
