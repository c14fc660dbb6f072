"""`load`: picks the reader for a name, a folder or a file."""

import difflib
import logging
import os
import re
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from gnnreduce.datasets import _named
from gnnreduce.datasets._assemble import ENCODING_VERSION, assemble
from gnnreduce.datasets._files import (
    COMPRESSED_SUFFIXES,
    DatasetError,
    read_bytes,
    reading,
    to_utf8,
)
from gnnreduce.datasets._formats import parquet
from gnnreduce.datasets._formats.edge_list import edges_from_table, read_edge_list
from gnnreduce.datasets._formats.matrix_market import read_matrix_market
from gnnreduce.datasets._formats.npz import read_npz
from gnnreduce.datasets._formats.pajek import read_pajek
from gnnreduce.datasets._formats.planetoid import read_planetoid
from gnnreduce.datasets._formats.tu import Collection, read_tu
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import MISSING, Request, quoted
from gnnreduce.datasets._stored.reader import is_stored, read_stored
from gnnreduce.datasets._tables.node_table import NodeFile, join
from gnnreduce.datasets._tables.table import Table

PathLike = str | os.PathLike[str]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def load(
    name_or_path: PathLike,
    *,
    root: PathLike | None = None,
    nodes: PathLike | None = None,
    label: str | None = None,
    id: str | None = None,
    directed: bool | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    sep: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    split: str | None = None,
    ignore: Sequence[str] = (),
    missing: Sequence[str] | None = None,
    seed: int = 0,
    encoding: dict[str, Any] | None = None,
) -> Data | Collection:
    """Reads a graph, or a collection of graphs, from a known name, a file or a folder.

    Whatever is guessed, merged or left out is listed in the result's `notes` and logged as a
    warning. What cannot be read, or is ambiguous, raises `DatasetError`. A folder that `store`
    wrote is mapped into memory, not read.

    Args:
        root: A folder that holds the files of a named dataset. It is never written to.
        nodes: A table with one row per node: its id, features, label and split.
        label, id, split: Those columns of the node table, by name or by position from 1.
        directed: Overrides the format. Edge lists are undirected by default.
        source, target, weight: Those columns of the edge list.
        sep, decimal: The separator and the decimal mark of text files.
        header: Whether the edge list starts with a header.
        ignore: Node columns to leave out of the features.
        missing: The words that mean "no value", in place of NA, null, ? and the like.
        seed: Seeds the 60/20/20 split that is drawn when the data has none.
        encoding: A classifier's `encoding`, to get the features that it was trained on.

    >>> data = load("karate")
    >>> data.num_nodes, data.num_edges, data.class_names
    (34, 156, ['Mr. Hi', 'Officer'])
    """
    _check_types(
        {"name_or_path": name_or_path, "root": root, "nodes": nodes},
        {"directed": directed, "header": header},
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
    )
    _check(request)
    if missing is None and encoding is not None:
        request.missing = encoding.get("missing", MISSING)
    name = os.fspath(name_or_path)
    node_file = None if nodes is None else NodeFile(Path(nodes).expanduser(), request)
    graph = _read(name, None if root is None else Path(root).expanduser(), request, node_file)
    if not isinstance(graph, RawGraph):
        if node_file is not None:
            kind = "collection of graphs" if isinstance(graph, Collection) else "stored graph"
            raise DatasetError(f"{name}: --nodes does not apply to a {kind}")
        data = graph
    else:
        id_column = None
        if node_file is not None:
            graph, id_column = join(graph, node_file.table(graph.ids), request)
        elif request.id:
            raise DatasetError(f"{name}: --id names a column of the table given with --nodes")
        data = assemble(Path(name).name or name, graph, request, id_column)
    for note in request.notes:
        logging.getLogger("gnnreduce").warning(note)
    return data


def _column(name: object) -> str | None:
    return None if name is None else str(name)


def _words(words: Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else [str(word) for word in words]


def _check_types(paths: dict[str, Any], switches: dict[str, Any]) -> None:
    for name, value in paths.items():
        if not isinstance(value, str | os.PathLike) and (
            value is not None or name == "name_or_path"
        ):
            raise DatasetError(f"{name} must be a path, got a {type(value).__name__}")
    for name, value in switches.items():
        if value is not None and not isinstance(value, bool):
            raise DatasetError(f"{name} must be True, False or None, got {value!r}")


def _refuse_columns(where: object, request: Request, has_named_weights: bool = False) -> None:
    """Refuses the options of an edge list, for data that is not one."""
    for option in ("source", "header", "weight")[: 3 - has_named_weights]:
        if getattr(request, option) is not None:
            raise DatasetError(f"{where}: is not an edge list, so --{option} does not apply")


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
    encoding = request.encoding
    if encoding is not None and (
        not isinstance(encoding, dict) or encoding.get("version") != ENCODING_VERSION
    ):
        raise DatasetError(
            f"encoding must be a classifier's feature encoding, of version {ENCODING_VERSION}; "
            "the character encoding of a file is detected"
        )


def _read(
    name: str, root: Path | None, request: Request, node_file: NodeFile | None
) -> RawGraph | Collection | Data:
    path, key = Path(name).expanduser(), name.lower()
    with reading(path):
        if root is not None and not path.exists() and key not in _named.NAMED:
            path = root / path
        if key in _named.NAMED and (root is not None or not path.exists()):
            _refuse_columns(name, request)
            return _read_named(key, root, request)
        if name and path.is_dir():
            return _read_folder(path, request)
        if name and path.exists():
            return _read_file(path, request, node_file.rows() if node_file else None)
    if key == "karate":
        _refuse_columns(name, request, has_named_weights=True)
        if node_file is None:
            request.label = request.label or "club"
        return _karate(request)
    known = ["karate", *_named.NAMED]
    close = difflib.get_close_matches(key, known, 1)
    advice = f"did you mean {close[0]}?" if close else f"the names are {', '.join(known)}"
    raise DatasetError(f"{name}: no such file, folder or dataset; {advice}")


def _karate(request: Request) -> RawGraph:
    import networkx as nx

    from gnnreduce.datasets._formats.networkx import from_networkx

    graph = from_networkx(Path("karate"), nx.karate_club_graph(), False, request)
    graph.weight = graph.weight if request.weight or request.remembered("weight") else None
    return graph


def _read_named(name: str, root: Path | None, request: Request) -> RawGraph | Collection:
    dataset = _named.NAMED[name]

    def read(folder: Path, request: Request) -> RawGraph | Collection:
        if dataset.layout == "npz":
            return read_npz(folder / dataset.files[0], request)
        reader = read_tu if dataset.layout == "tu" else read_planetoid
        return reader(folder, dataset.stem, request)

    folder = _named.find(name, root) or _named.fetch(name, lambda new: read(new, Request()))
    if root is not None and root not in (folder, *folder.parents):
        request.notes.append(f"{name} is not in {root}; read it from {folder}")
    return read(folder, request)


def _read_folder(folder: Path, request: Request) -> RawGraph | Collection | Data:
    if is_stored(folder):
        return read_stored(folder, request)
    _refuse_columns(folder, request)
    for place in (folder, folder / "raw"):
        planetoid = sorted(file.name[4:-6] for file in place.glob("ind.*.graph"))
        tu = sorted(file.name[:-6] for file in place.glob("[!.]*_A.txt"))
        if len(planetoid + tu) > 1:
            raise DatasetError(
                f"{folder}: holds {quoted(planetoid + tu, 8)}; give one of these names, "
                f"with --root {folder}"
            )
        if planetoid:
            return read_planetoid(place, planetoid[0], request)
        if tu:
            return read_tu(place, tu[0], request)
    raise DatasetError(
        f"{folder}: is neither a Planetoid nor a TU folder; for tables, name the edge list and "
        "give the node table with --nodes"
    )


def _read_file(path: Path, request: Request, nodes: Table | None) -> RawGraph:
    suffixes = [s for s in map(str.lower, path.suffixes) if s not in COMPRESSED_SUFFIXES]
    suffix = suffixes[-1] if suffixes else ""
    if suffix == ".npz":
        _refuse_columns(path, request)
        return read_npz(path, request)
    data = read_bytes(path)
    if data.startswith(parquet.MAGIC) or suffix == ".parquet":
        return edges_from_table(parquet.read_parquet(path, data, request.notes), request)
    if suffix in (".pkl", ".pickle", ".gpickle", ".pt", ".pth") or re.match(b"\x80[\2-\5]", data):
        raise DatasetError(f"{path}: is a pickle, which could run code; save it in another format")
    text = to_utf8(path, data, request.notes)
    head = text[:4096].lstrip().lower()
    if suffix == ".mtx" or head.startswith(b"%%matrixmarket"):
        _refuse_columns(path, request)
        return read_matrix_market(path, text, request)
    if re.search(rb"^\s*\*(vertices|network)\b", head, re.M):
        _refuse_columns(path, request)
        return read_pajek(path, text, request)
    if suffix in (".graphml", ".gexf") or head.startswith((b"<?xml", b"<graphml", b"<gexf")):
        from gnnreduce.datasets._formats.networkx import read_xml

        _refuse_columns(path, request, has_named_weights=True)
        return read_xml(path, text, request)
    if suffix == ".gml" or re.search(rb"^\s*graph\s*\[", head, re.M):
        from gnnreduce.datasets._formats.networkx import read_gml

        _refuse_columns(path, request, has_named_weights=True)
        return read_gml(path, text, request)
    if suffix in (".json", ".jsonl", ".dot", ".gv"):
        raise DatasetError(f"{path}: {suffix} files are not read; save the edges as CSV")
    return read_edge_list(path, text, request, nodes)
