"""Picks the reader for a name, a folder or a file."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

from torch_geometric.data import Data

from gnnreduce.datasets import _named
from gnnreduce.datasets._collection import Collection
from gnnreduce.datasets._files import COMPRESSED_SUFFIXES, ZIP_MAGIC, DatasetError, reading
from gnnreduce.datasets._formats.adjacency import read_typed_adjacency
from gnnreduce.datasets._formats.edge_list import edges_from_table, read_edge_list
from gnnreduce.datasets._formats.matrix_market import read_matrix_market
from gnnreduce.datasets._formats.npz import read_npz
from gnnreduce.datasets._formats.ogb import is_edges_of_a_collection, is_ogb, read_ogb
from gnnreduce.datasets._formats.pajek import read_pajek
from gnnreduce.datasets._formats.planetoid import read_planetoid
from gnnreduce.datasets._formats.sif import read_sif
from gnnreduce.datasets._formats.tu import read_tu, read_tu_zip
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._stored.reader import is_stored, read_stored
from gnnreduce.datasets._tables.opening import contents, parts_of
from gnnreduce.datasets._tables.table import Table


def _refuse_columns(where: object, request: Request, but: str = "") -> None:
    """Refuses the options of an edge list, for data that is not one."""
    for option in ("source", "header", "weight", "graph", "bipartite"):
        value = getattr(request, option)
        if option != but and (value is not None if option == "header" else value):
            raise DatasetError(f"{where}: is not an edge list, so --{option} does not apply")


def read(
    name: str, root: Path | None, request: Request, nodes: Sequence[Table]
) -> RawGraph | Collection | Data:
    path, key = Path(name).expanduser(), name.lower()
    with reading(path):
        if root is not None and not path.exists() and key not in _named.NAMED:
            path = root / path
        if key in _named.NAMED and (root is not None or not path.exists()):
            _refuse_columns(name, request)
            return _read_named(key, root, request)
        if name and path.is_dir() and (found := _read_folder(path, request)) is not None:
            return found
        if name and path.exists():
            return _read_file(path, request, nodes)
    if key == "karate":
        _refuse_columns(name, request, but="weight")
        if not nodes:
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

    def read_in(folder: Path, request: Request) -> RawGraph | Collection:
        if dataset.layout == "npz":
            return read_npz(folder / dataset.files[0], request)
        reader = read_tu if dataset.layout == "tu" else read_planetoid
        return reader(folder, dataset.stem, request)

    folder = _named.find(name, root) or _named.fetch(name, lambda new: read_in(new, Request()))
    if root is not None and root not in (folder, *folder.parents):
        request.notes.append(f"{name} is not in {root}; read it from {folder}")
    return read_in(folder, request)


def _read_folder(folder: Path, request: Request) -> RawGraph | Collection | Data | None:
    """None if it holds the parts of a table, which are read as a file is."""
    if is_stored(folder):
        return read_stored(folder, request)
    for place in (folder, folder / "raw"):
        planetoid = sorted(file.name[4:-6] for file in place.glob("ind.*.graph"))
        tu = sorted(file.name[:-6] for file in place.glob("[!.]*_A.txt"))
        if len(planetoid + tu) > 1:
            raise DatasetError(
                f"{folder}: holds {quoted(planetoid + tu, 8)}; give one of these names, "
                f"with --root {folder}"
            )
        if planetoid or tu or is_ogb(place):
            _refuse_columns(folder, request)
        if is_ogb(place):
            return read_ogb(place, request)
        if planetoid:
            return read_planetoid(place, planetoid[0], request)
        if tu:
            return read_tu(place, tu[0], request)
    if parts_of(folder):
        return None
    raise DatasetError(
        f"{folder}: is not a Planetoid, TU or OGB folder, nor parts of a table; name the edge "
        "list, and give the node table with --nodes"
    )


def _read_file(path: Path, request: Request, nodes: Sequence[Table]) -> RawGraph | Collection:
    suffixes = [s for s in map(str.lower, path.suffixes) if s not in COMPRESSED_SUFFIXES]
    suffix = suffixes[-1] if suffixes else ""
    if suffix == ".npz":
        _refuse_columns(path, request, but="bipartite")
        return read_npz(path, request)
    if suffix in (".pkl", ".pickle", ".gpickle", ".pt", ".pth"):
        raise DatasetError(f"{path}: is a pickle, which could run code; save it in another format")
    if is_edges_of_a_collection(path, request):
        _refuse_columns(path, request)
        request.notes.append(f"{path.name} is part of an OGB collection, so its folder is read")
        return read_ogb(path.parent, request)
    if graphs := read_tu_zip(path, request):
        _refuse_columns(path, request)
        return graphs
    text = contents(path, request)
    if isinstance(text, Table):
        return read_typed_adjacency(text, request) or edges_from_table(text, request, nodes)
    if text.startswith(ZIP_MAGIC):
        return read_edge_list(path, text, request, nodes)
    if suffix == ".mtx" or text[:4096].lstrip().lower().startswith(b"%%matrixmarket"):
        _refuse_columns(path, request, but="bipartite")
        return read_matrix_market(path, text, request)
    if suffix == ".sif" and not request.source:
        _refuse_columns(path, request, but="bipartite")
        return read_sif(path, text, request)
    below_comments = re.search(rb"^[ \t]*[^\s#%]", text, re.M)
    start = below_comments.start() if below_comments else 0
    head = text[start : start + 4096].lstrip().lower()
    if re.search(rb"^[ \t]*\*(vertices|network)\b", head, re.M):
        _refuse_columns(path, request)
        return read_pajek(path, text, request)
    # networkx takes a while to import, and only these need it.
    if suffix in (".graphml", ".gexf") or head.startswith((b"<?xml", b"<graphml", b"<gexf")):
        from gnnreduce.datasets._formats.graph_xml import read_xml as reader
    elif suffix == ".gml" or re.search(rb"^[ \t]*graph\s*\[", head, re.M):
        from gnnreduce.datasets._formats.gml import read_gml as reader
    elif suffix == ".json" or re.match(rb'(\[\s*)?\{\s*"', head):
        from gnnreduce.datasets._formats.node_link import read_node_link as reader
    elif suffix in (".jsonl", ".dot", ".gv"):
        raise DatasetError(f"{path}: {suffix} files are not read; save the edges as CSV")
    else:
        return read_edge_list(path, text, request, nodes)
    _refuse_columns(path, request, but="weight")
    return reader(path, text, request)
