"""Cytoscape's simple interaction format: a node, an interaction, and any number of other nodes."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.edge_list import edges_from_table
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._tables.table import Table


def read_sif(path: Path, text: bytes, request: Request) -> RawGraph:
    # By the specification, names may hold spaces if the file has any tab.
    separator = "\t" if b"\t" in text else None
    rows, lines = [], []
    for number, line in enumerate(text.decode().split("\n"), 1):
        cells = [cell for cell in map(str.strip, line.split(separator)) if cell]
        if len(cells) == 2:
            raise DatasetError(
                f"{path}, line {number}: expected a node, an interaction and its targets, found "
                f"{quoted(cells)}; the row is incomplete or the file truncated"
            )
        # A node without edges is a row without an interaction, until the ids are numbered.
        for target in cells[2:] or cells:
            rows.append((cells[0], cells[1] if cells[1:] else "", target))
            lines.append(number)
    columns = [pa.chunked_array([[row[i] for row in rows]], pa.string()) for i in range(3)]
    names = ["source", "interaction", "target"]
    graph = edges_from_table(Table(path, names, columns, lambda r: f"line {lines[r]}"), request)
    if graph.edge_table is None:
        raise DatasetError(f"{path}: lists no edges")
    return graph.with_rows(np.flatnonzero(graph.edge_table.columns[0].to_numpy() != ""))
