"""The Planetoid files of Yang, Cohen and Salakhutdinov (2016), with their public split."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gnnreduce.datasets._files import FREE_NODES, DatasetError, read_bytes
from gnnreduce.datasets._formats.numeric_text import read_numbers, to_positions
from gnnreduce.datasets._formats.pickles import load_pickle
from gnnreduce.datasets._raw import RawGraph, numbered_ids
from gnnreduce.datasets._request import Request, counted
from gnnreduce.datasets._text import to_utf8

PARTS = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
MAX_FEATURES = 1 << 24
_VALIDATION_NODES = 500


def read_planetoid(folder: Path, name: str, request: Request) -> RawGraph:
    def path(part: str) -> Path:
        return folder / f"ind.{name}.{part}"

    def matrix(part: str, rows: int | None = None, like: Any = None) -> Any:
        value = load_pickle(path(part))
        dense = part.endswith("y")
        if isinstance(value, dict) or value.ndim != 2 or (dense and sp.issparse(value)):
            raise DatasetError(f"{path(part)}: does not hold the expected matrix")
        expected = (rows or value.shape[0], (value if like is None else like).shape[1])
        if value.shape != expected or not (value.shape[0] and 0 < value.shape[1] <= MAX_FEATURES):
            raise DatasetError(
                f"{path(part)}: its shape {value.shape} does not fit the other files"
            )
        return value

    index = path("test.index")
    test = read_numbers(index, to_utf8(index, read_bytes(index), request.charset)).ravel()
    known_x = matrix("allx")
    known = known_x.shape[0]
    known_y = matrix("ally", known)
    test_x, test_y = matrix("tx", len(test), known_x), matrix("ty", len(test), known_y)
    train = len(matrix("y", matrix("x", like=known_x).shape[0], known_y))
    test = known + to_positions(path("test.index"), test, len(test) + FREE_NODES, known, "node")
    if len(np.unique(test)) < len(test):
        raise DatasetError(f"{path('test.index')}: lists a node twice")

    # CiteSeer's test index has gaps. The nodes in them have neither features nor a label.
    count = int(test.max()) + 1
    node = np.concatenate([np.arange(known), test])
    entries = sp.vstack([sp.coo_array(known_x), sp.coo_array(test_x)], format="coo")
    x = sp.coo_array((entries.data, (node[entries.row], entries.col)), (count, entries.shape[1]))
    one_hot = np.concatenate([known_y, test_y])
    y = np.full(count, -1)
    y[node] = np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), -1)
    split = np.full(count, -1)
    split[: min(known, train + _VALIDATION_NODES)] = 1
    split[:train] = 0
    split[test] = 2

    source, target = _read_edges(path("graph"), count, request.notes)
    names = [str(label) for label in range(one_hot.shape[1])]
    return RawGraph(numbered_ids(count), source, target, x=x, y=y, class_names=names, split=split)


def _read_edges(path: Path, count: int, notes: list[str]) -> np.ndarray:
    neighbours = load_pickle(path)
    if not isinstance(neighbours, dict) or any(
        type(node) is not int or abs(node) > 1 << 62
        for node in chain(neighbours, *neighbours.values())
    ):
        raise DatasetError(f"{path}: does not hold lists of neighbours")
    pairs = [(node, other) for node, others in neighbours.items() for other in others]
    edges = to_positions(path, np.array(pairs).reshape(-1, 2), count, 0, "node")
    # The benchmark is defined on the simple graph, which is also what PyG loads.
    edges = np.unique(edges, axis=0)
    loops = edges[:, 0] == edges[:, 1]
    if loops.any():
        notes.append(f"removed {counted(int(loops.sum()), 'self-loop')}, as the benchmark does")
    return edges[~loops].T
