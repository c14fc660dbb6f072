"""`.npz` graphs: the citation-graph layout of Bojchevski and Günnemann, or plain arrays."""

import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gnnreduce.datasets._files import DatasetError, check_declared_nodes, open_zip
from gnnreduce.datasets._formats.numeric_text import to_positions
from gnnreduce.datasets._formats.planetoid import MAX_FEATURES
from gnnreduce.datasets._raw import RawGraph, between, numbered_ids
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._splits import MASKS
from gnnreduce.datasets._tables.arrays import describe_arrays
from gnnreduce.datasets._tables.features import Column
from gnnreduce.datasets._tables.table import Table
from gnnreduce.datasets._tables.tasks import MAX_CLASSES, as_targets, wants_regression

Arrays = dict[str, np.ndarray]
_KNOWN = re.compile(
    "(adj_|attr_)?(data|indices|indptr|shape)|format|row|col|_is_array|edges|edge_(index|weight)"
    "|edge_(attr|features|type)"
    "|attr_matrix|[xy]|(node_)?(features|labels)|node_(names|ids)|class_names|(train|val|test)_masks?"
)


def read_npz(path: Path, request: Request) -> RawGraph:
    try:
        with open_zip(path) as archive:
            arrays = _read_arrays(archive, request.notes)
        if unused := [name for name in arrays if not _KNOWN.fullmatch(name)]:
            request.notes.append(
                f"{path.name} has {counted(len(unused), 'unused array')}: {quoted(unused, 6)}"
            )
        return _to_graph(path, arrays, request)
    except DatasetError:
        raise
    except KeyError as error:
        raise DatasetError(f"{path}: has no array {error}") from error
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise DatasetError(f"{path}: {error}") from error


def _read_arrays(archive: zipfile.ZipFile, notes: list[str]) -> Arrays:
    arrays, pickled = {}, []
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy").replace("_matrix.", "_")
        with archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if dtype.hasobject:
                pickled.append(name)
                continue
            if math.prod(max(1, n) for n in shape) * max(1, dtype.itemsize) > member.file_size:
                raise ValueError(f"array {name!r} claims the shape {shape}, more than it holds")
            file.seek(0)
            arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    if pickled:
        notes.append(f"skipped the pickled arrays {quoted(pickled, 6)}, which could run code")
    return arrays


def _first(arrays: Arrays, *names: str) -> np.ndarray | None:
    return next((arrays[name] for name in names if name in arrays), None)


def _compressed(arrays: Arrays, prefix: str, kind: Any = sp.csr_array) -> Any:
    parts = tuple(arrays[prefix + part] for part in ("data", "indices", "indptr"))
    matrix = kind(parts, shape=tuple(arrays[prefix + "shape"]))
    matrix.check_format(full_check=True)
    return matrix


def _adjacency(arrays: Arrays) -> sp.coo_array | None:
    if "adj_indptr" in arrays:
        return _compressed(arrays, "adj_").tocoo()
    if "format" not in arrays and "indptr" not in arrays:
        return None
    layout = str(arrays.get("format", np.array("csr")).astype(str))
    if layout == "coo":
        entries = arrays["data"], (arrays["row"], arrays["col"])
        return sp.coo_array(entries, shape=tuple(arrays["shape"]))
    if layout not in ("csr", "csc"):
        raise ValueError(f"holds a matrix in the format {quoted([layout])}; save it as CSR")
    return _compressed(arrays, "", sp.csc_array if layout == "csc" else sp.csr_array).tocoo()


def _to_graph(path: Path, arrays: Arrays, request: Request) -> RawGraph:
    notes = request.notes
    x: Any = _first(arrays, "attr_matrix", "x", "node_features", "features")
    if "attr_indptr" in arrays:
        x = _compressed(arrays, "attr_")
    labels = _first(arrays, "labels", "y", "node_labels")
    weight = None
    if (adjacency := _adjacency(arrays)) is not None:
        count, width = adjacency.shape
        is_bipartite = count != width if request.two_kinds() is None else request.two_kinds()
        if count != width or ("indptr" not in arrays and "adj_indptr" not in arrays):
            check_declared_nodes(path, max(count, width), adjacency.nnz)
        source, target = adjacency.row, adjacency.col
        if (adjacency.data != 1).any():
            weight = np.asarray_chkfinite(adjacency.data, np.float64)
        if is_bipartite:
            if x is not None or labels is not None:
                raise ValueError(
                    f"has node data, but its matrix is {adjacency.shape} and bipartite"
                )
            notes.append(f"{path.name} is {count:,} × {width:,}, with two kinds of node")
            return between(numbered_ids(count), numbered_ids(width), source, target, weight)
        count = max(count, width)
    elif (edges := _first(arrays, "edge_index", "edges")) is not None:
        if request.bipartite:
            raise ValueError("--bipartite applies to a matrix, and this holds a list of edges")
        edges = edges.T if "edge_index" in arrays else edges
        if edges.ndim != 2 or edges.shape[1] != 2:
            raise ValueError("expected edge_index of shape (2, edges), or edges of (edges, 2)")
        sized = x if x is not None else labels
        count = int(edges.max()) + 1 if sized is None else sized.shape[0]
        check_declared_nodes(path, count, len(edges) + (0 if sized is None else count))
        source, target = to_positions(path, edges, count, 0, "node").T
        if "edge_weight" in arrays:
            weight = np.asarray_chkfinite(arrays["edge_weight"], np.float64).ravel()
            if len(weight) != len(edges):
                raise ValueError(f"has {len(weight):,} weights for {len(edges):,} edges")
    else:
        raise ValueError(
            f"has neither adj_indptr, edge_index nor edges, only {quoted(arrays, 8) or 'pickles'}"
        )

    graph = RawGraph(numbered_ids(count), source, target, weight, x=x)
    if adjacency is None:
        graph.edge_table, graph.edge_columns = _edge_table(path, arrays, len(source))
        graph.order = "unknown" if graph.edge_columns else "arbitrary"
    if x is not None:
        if x.ndim != 2 or x.shape[0] != count or x.shape[1] > MAX_FEATURES:
            raise ValueError(f"the features have the shape {x.shape}, for {count:,} nodes")
        if not np.isfinite(x.data if sp.issparse(x) else x).all():
            raise ValueError("the features hold NaN or infinity")
    if (names := _first(arrays, "node_names", "node_ids")) is not None:
        if names.shape == np.unique(names).shape == (count,):
            graph.ids = pa.array(names.astype(str).tolist())
        else:
            notes.append(f"{path.name} lacks a distinct name for each node, so ids count from 0")
    if labels is not None:
        if labels.shape not in ((count,), (count, 1)):
            raise ValueError(f"the labels have the shape {labels.shape}, for {count:,} nodes")
        labels, class_names = labels.ravel(), arrays.get("class_names")
        may_measure = labels.dtype.kind in "iuf" and (class_names is None or request.task)
        if may_measure and wants_regression(
            labels.astype(float), f"the label array of {path.name}", request
        ):
            graph.y = as_targets(labels)
            if np.isinf(graph.y).any():
                raise ValueError("a label is infinite, or too large for float32")
        else:
            graph.y, graph.class_names = _classes(labels, class_names)
        graph.split = _splits(arrays, count)
    return graph


def _classes(labels: np.ndarray, class_names: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    # A negative number, NaN or empty text marks an unlabelled node.
    known = labels >= 0 if labels.dtype.kind in "if" else labels.astype(str) != ""
    distinct, codes = np.unique(labels[known], return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise ValueError(f"the labels have {len(distinct):,} different values")
    y = np.full(len(labels), -1)
    y[known] = codes
    if class_names is not None and distinct.dtype.kind in "iu":
        distinct = class_names[distinct]
    return y, distinct.astype(str).tolist()


def _splits(arrays: Arrays, count: int) -> np.ndarray | None:
    """A row for each split. A single mask, as WikiCS has for testing, serves them all."""
    masks = {
        part: np.atleast_2d(mask if mask.shape[-1:] == (count,) else mask.T)
        for part, name in enumerate(MASKS)
        if (mask := _first(arrays, name, name + "s")) is not None
    }
    if 0 not in masks:
        return None
    splits = np.full((max(map(len, masks.values())), count), -1, np.int8)
    for part, mask in masks.items():
        if not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{MASKS[part]} must hold true or false for each node, not indices")
        if mask.shape not in (splits.shape, (1, count)) or ((splits >= 0) & (mask == 1)).any():
            raise ValueError(f"{MASKS[part]} has the wrong length or overlaps another mask")
        splits[np.broadcast_to(mask == 1, splits.shape)] = part
    return splits


def _edge_table(path: Path, arrays: Arrays, count: int) -> tuple[Table | None, list[Column]]:
    numbers, kinds = _first(arrays, "edge_attr", "edge_features"), arrays.get("edge_type")
    for values in (numbers, kinds):
        if values is not None and (values.shape[:1] != (count,) or values.ndim > 2):
            raise ValueError(
                f"the edge features have the shape {values.shape}, for {count:,} edges"
            )
    if numbers is not None and not np.isfinite(numbers).all():
        raise ValueError("the edge features hold NaN or infinity")
    names = "edge_attr[{position}]", "edge_type"
    return describe_arrays(path, numbers, kinds, names)
