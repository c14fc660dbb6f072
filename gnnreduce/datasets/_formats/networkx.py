"""What the formats that networkx reads have in common: from its graph to ours."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from gnnreduce.datasets._edges import ignores_weights
from gnnreduce.datasets._files import DatasetError, check_expansion
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.labels import LABEL_NAMES
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table

# What a drawing program keeps about a node.
_DRAWING = ("viz", "graphics", "LabelGraphics")


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except DatasetError:
        raise
    except Exception as error:  # networkx lets KeyError, TypeError and others through.
        raise DatasetError(f"{path}: malformed or truncated {kind}: {error}") from error


def note_odd_nodes(path: Path, declared: list[str], ends: Iterable[str], request: Request) -> None:
    ids = Counter(declared)
    if repeated := [name for name, count in ids.items() if count > 1]:
        request.notes.append(f"merged the duplicate nodes in {path.name}: {quoted(repeated)}")
    if undeclared := sorted({name for name in ends if name not in ids}):
        request.notes.append(
            f"kept {counted(len(undeclared), 'node')} that only the edges of {path.name} name: "
            + quoted(undeclared)
        )


def from_networkx(path: Path, graph: nx.Graph, directed: bool, request: Request) -> RawGraph:
    if not len(graph):
        raise DatasetError(f"{path}: lists no nodes")
    position = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    source, target = (np.array([position[e[end]] for e in edges], np.int64) for end in (0, 1))

    present = dict.fromkeys(name for *_, attributes in edges for name in attributes)
    usual = [name for name in present if name == request.remembered("weight")]
    usual += [
        name
        for name in present
        if name.lower() in ("weight", "value")
        and any(looks_numeric(str(attributes.get(name))) for *_, attributes in edges)
    ]
    name, weight = request.weight or next(iter(usual), None), None
    if name is not None and ignores_weights(name, request):
        name = None
    if name is not None:
        if name not in present:
            raise DatasetError(f"{path}: no edge has the attribute {name!r} for --weight")
        with parsing(path, f"edge attribute {name!r}"):
            weight = np.array(
                [1 if (w := e[2].get(name)) is None else float(w) for e in edges], float
            )
            if not (np.abs(weight) <= np.finfo(np.float32).max).all():
                raise ValueError("a weight is not finite")
    ids = pa.array([str(node) for node in graph])
    # networkx makes an attribute of an edge's id.
    taken = name, "id", "networkx_key"
    others = [{key: value for key, value in e[2].items() if key not in taken} for e in edges]
    nodes = [attributes for _, attributes in graph.nodes(data=True)]
    return RawGraph(
        ids,
        source,
        target,
        weight,
        directed,
        _table(path, nodes, "node", lambda row: quoted([ids[row]]), request),
        edge_table=_table(path, others, "edge", lambda row: quoted(edges[row][:2]), request),
        order="unknown" if directed else "arbitrary",
    )


def _table(
    path: Path,
    rows: list[dict[str, Any]],
    noun: str,
    name_of: Callable[[int], str],
    request: Request,
) -> Table | None:
    cells = _columns(path, rows, noun, request)
    columns = [
        pa.chunked_array([["" if cell is None else str(cell).strip() for cell in column]])
        for column in cells.values()
    ]
    table = Table(path, [*cells], columns, lambda row: f"{noun} {name_of(row)}", request.decimal)
    return table if cells else None


def _columns(
    path: Path, rows: list[dict[str, Any]], noun: str, request: Request
) -> dict[str, list[Any]]:
    """A column for each attribute, and for each position of a vector of numbers."""
    names = dict.fromkeys(name for row in rows for name in row)
    # Rows that each have attributes of their own make a table that is mostly gaps.
    check_expansion(path, sum(map(len, rows)), len(names) * len(rows))
    columns, nested = {}, []
    for name in names:
        cells = [row.get(name) for row in rows]
        given = [cell for cell in cells if cell is not None]
        lists = [cell for cell in given if isinstance(cell, list)]
        if not any(isinstance(cell, dict | list) for cell in given):
            columns[name] = cells
        elif name.lower() in (*LABEL_NAMES, (request.label or "").lower()):
            columns[name] = [";".join(map(str, c)) if isinstance(c, list) else c for c in cells]
        elif len(lists) == len(given) and all(
            len(cell) == len(lists[0]) and all(isinstance(n, int | float) for n in cell)
            for cell in lists
        ):
            for i in range(len(lists[0])):
                columns[f"{name}[{i}]"] = [cell and cell[i] for cell in cells]
        elif name not in _DRAWING:
            nested.append(name)
    if nested:
        request.notes.append(
            f"left out the nested {noun} attributes of {path.name}: {quoted(nested, 6)}"
        )
    return columns
