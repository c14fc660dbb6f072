"""`load`: checks the options, and makes the result of what a reader found."""

import logging
import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from gnnreduce.datasets._assemble import ENCODING_VERSION, assemble
from gnnreduce.datasets._collection import Collection
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.graph_table import read_graph_table
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._readers import read
from gnnreduce.datasets._request import MISSING, Request
from gnnreduce.datasets._tables.node_table import NodeFile, as_written
from gnnreduce.datasets._tables.several import join_tables
from gnnreduce.datasets._text import find_charset

PathLike = str | os.PathLike[str]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def load(
    name_or_path: PathLike,
    *,
    root: PathLike | None = None,
    nodes: PathLike | Sequence[PathLike] | None = None,
    label: str | None = None,
    id: str | None = None,
    directed: bool | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    split: str | int | None = None,
    ignore: Sequence[str] = (),
    missing: Sequence[str] | None = None,
    seed: int = 0,
    encoding: dict[str, Any] | None = None,
    charset: str = "utf-8",
    bipartite: bool | None = None,
    graph: str | None = None,
    task: str | None = None,
) -> Data | Collection:
    """Reads a graph, or a collection of graphs, from a known name, a file or a folder.

    Whatever is guessed, merged or left out is listed in the result's `notes` and logged as a
    warning. A column is given by its name, or by its position from 1. An argument that is left at
    `None` is found from the files.

    Args:
        name_or_path: A name such as `karate` or `cora`, an edge list or another graph file, or a
            folder. A folder that `store` wrote is mapped into memory, not read.
        root: A folder that holds the files of a named dataset. It is never written to.
        nodes: A table with one row per node: its id, features, label and split. For many graphs
            in one edge list, it may have one row per graph. Each kind of node may have a table of
            its own, given as a list.
        label: The column with the classes or numbers to learn.
        id: The column of the node table that the edges refer to.
        directed: Whether edges point one way. Edge lists are undirected by default.
        source: The column of the edge list with the node that each edge leaves.
        target: The column with the node that it enters. It goes together with `source`.
        weight: The column of the edge list with the weights.
        sep: The separator of text files: one character, `tab` or `space`.
        header: Whether the edge list starts with a header.
        decimal: The decimal mark of text files, `.` or `,`.
        split: The column of the node table that says `train`, `val` or `test`. Where the file has
            several published splits, it is the number of one, from 0.
        ignore: Columns of the nodes or of the edges to leave out of the features.
        missing: The words that mean "no value", in place of `NA`, `null`, `?` and the like.
        seed: Seeds the 60/20/20 split that is drawn when the data has none.
        encoding: A classifier's `encoding`, to get the features that it was trained on.
        charset: The character set of text files that have no byte-order mark.
        bipartite: Whether sources and targets are different nodes, even where their ids are equal.
        graph: The column of the edge list that tells many graphs apart, or `""` for none.
        task: `classify` or `regress`. By default, fractions and integers that seldom repeat mean
            regression.

    Returns:
        A PyG `Data` with `edge_index` `[2, E]` and `node_ids`. As far as the files have them, it
        also has `x` `[N, F]`, `edge_attr` `[E, D]`, `edge_weight` `[E]`, `y` `[N]`, `class_names`
        and the masks `train_mask`, `val_mask` and `test_mask` `[N]`. Without features, `x` is
        `None`. A collection is a list of `Data`, with `graph_ids` and `class_names` on the list.

    Raises:
        DatasetError: A file is missing, empty, broken or ambiguous, or an argument is wrong.

    Example:
        >>> data = load("karate")
        >>> data.num_nodes, data.num_edges, data.class_names
        (34, 156, ['Mr. Hi', 'Officer'])
    """
    tables: list[Any] = (
        [*nodes] if isinstance(nodes, list | tuple) else [] if nodes is None else [nodes]
    )
    _check_types(
        [("name_or_path", name_or_path), ("root", root), *(("nodes", path) for path in tables)],
        {"directed": directed, "header": header, "bipartite": bipartite},
    )
    if isinstance(label, list | tuple | set):
        raise DatasetError(
            f"--label must name one column, for one label for each node; got {label}"
        )
    request = Request(
        label=_column(label),
        id=_column(id),
        directed=directed,
        source=_column(source),
        target=_column(target),
        weight=_column(weight),
        sep=_SEPARATOR_NAMES.get(sep or "", sep),
        header=header,
        decimal=decimal,
        split=_column(split),
        ignore=_words(ignore),
        missing=MISSING if missing is None else _words(missing),
        seed=int(seed) if isinstance(seed, Integral) else seed,
        encoding=encoding,
        charset=charset,
        bipartite=bipartite,
        graph=_column(graph),
        task=task,
    )
    _check(request)
    if missing is None and encoding is not None:
        request.missing = encoding.get("missing", MISSING)
    name = os.fspath(name_or_path)
    files = [NodeFile(Path(path).expanduser(), request) for path in tables]
    folder = None if root is None else Path(root).expanduser()
    data = read(name, folder, request, [file.rows() for file in files])
    if not isinstance(data, RawGraph):
        if files:
            kind = "TU or OGB collection" if isinstance(data, Collection) else "stored graph"
            raise DatasetError(f"{name}: --nodes does not apply to a {kind}")
    elif data.is_collection:
        data = read_graph_table(Path(name).name, data, files, request)
    else:
        id_column = None
        if files:
            ids = as_written(data)
            data, id_column = join_tables(data, [file.table(ids) for file in files], request)
        elif request.id:
            raise DatasetError(f"{name}: --id names a column of the table given with --nodes")
        data = assemble(Path(name).name or name, data, request, id_column)
    request.notes[:] = dict.fromkeys(request.notes)
    for note in request.notes:
        logging.getLogger("gnnreduce").warning(note)
    return data


def _column(name: object) -> str | None:
    return None if name is None else str(name)


def _words(words: Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else [str(word) for word in words]


def _check_types(paths: list[tuple[str, Any]], switches: dict[str, Any]) -> None:
    for name, value in paths:
        if not isinstance(value, str | os.PathLike) and (value is not None or name != "root"):
            raise DatasetError(f"{name} must be a path, got a {type(value).__name__}")
    for name, value in switches.items():
        if value is not None and not isinstance(value, bool):
            raise DatasetError(f"{name} must be True, False or None, got {value!r}")


def _check(request: Request) -> None:
    sep = request.sep
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0'):
        raise DatasetError(f"--sep must be one ASCII character, 'tab' or 'space', got {sep!r}")
    if request.decimal not in (None, ".", ","):
        raise DatasetError(f"--decimal must be '.' or ',', got {request.decimal!r}")
    if (request.source is None) != (request.target is None):
        raise DatasetError("--source and --target go together")
    if not isinstance(request.seed, int) or request.seed < 0:
        raise DatasetError(f"--seed must be an integer, 0 or more, got {request.seed!r}")
    if request.task not in (None, "classify", "regress"):
        raise DatasetError(f"--task must be 'classify' or 'regress', got {request.task!r}")
    charset = request.charset
    if charset != "utf-8" and not (isinstance(charset, str) and find_charset(charset)):
        raise DatasetError(
            f"--charset must name a character set, such as windows-1252; got {charset!r}"
        )
    encoding = request.encoding
    if encoding is not None and (
        not isinstance(encoding, dict)
        or encoding.get("version") not in range(1, ENCODING_VERSION + 1)
    ):
        raise DatasetError(
            f"encoding must be a classifier's feature encoding, up to version {ENCODING_VERSION}; "
            "the character set of a file is given with charset"
        )
