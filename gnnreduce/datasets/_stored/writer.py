"""`store`: writes a graph in the on-disk layout, a block at a time."""

import json
import logging
import os
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnreduce._base.checks import checked_edge_index
from gnnreduce._base.errors import BadIndexError
from gnnreduce._base.pyg_data import with_edge_index
from gnnreduce._core import build_side, check_range
from gnnreduce.datasets._attributes import Kind, attribute_kinds, is_dense, square_error
from gnnreduce.datasets._files import DatasetError, reading
from gnnreduce.datasets._scratch import scratch_folder
from gnnreduce.datasets._splits import MASKS
from gnnreduce.datasets._stored.checks import lasting_fingerprint
from gnnreduce.datasets._stored.names import Names
from gnnreduce.datasets._stored.parts import metis_parts
from gnnreduce.datasets._stored.reader import (
    DTYPES,
    FORMAT,
    ID_OFFSETS,
    ID_TEXT,
    MANIFEST,
    NAME_LISTS,
    VERSION,
    checksum_of,
)
from gnnreduce.datasets._tables.tasks import MAX_CLASSES

BLOCK_BYTES = 1 << 26
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# What `load` says about a graph. A tensor under one of these names could not come back.
_DESCRIPTION = (*NAME_LISTS, "directed", "encoding", "origin", "notes")


def store(data: Data, folder: str | os.PathLike[str], *, parts: int = 1) -> None:
    """Writes a graph to a new folder, from which `load` maps it without reading it into memory.

    The folder gets every dense tensor that has a row for each node or edge, and the node ids, class
    names and encoding. A warning names whatever is left out. The edges are sorted by target.

    Args:
        data: One graph, with an `edge_index` `[2, E]` or an `adj_t`. Its tensors may be mapped
            themselves: with one part, the memory needed grows with the nodes, not with the edges.
        folder: A new or an empty folder. It gets its name only when it is complete.
        parts: Cuts the graph with METIS for this many processes, and renumbers the nodes so that
            each part's rows lie together. `node_ids` tells which node is where.

    Raises:
        DatasetError: `data` is not one valid graph, or the folder is in use or cannot be written.

    Example:
        >>> import tempfile
        >>> from gnnreduce.datasets import load
        >>> with tempfile.TemporaryDirectory() as parent:
        ...     store(load("karate"), f"{parent}/graph")
        ...     load(f"{parent}/graph").num_edges
        156
    """
    given, data = data, with_edge_index(data)
    if not isinstance(data, Data) or data.edge_index is None:
        raise DatasetError(f"only one graph, a Data, can be stored; got {type(data).__name__}")
    if type(parts) is not int or not 1 <= parts <= max(data.num_nodes, 1):
        raise DatasetError(f"parts must be an integer from 1 to {data.num_nodes}, got {parts!r}")
    folder = Path(folder).expanduser()
    check_free(folder)
    with reading(folder):
        destination = folder.resolve()
        with scratch_folder(destination.parent) as scratch:
            writer = _Writer(data, scratch, parts)
            writer.write()
            scratch.replace(destination)
    kept = {*writer.attributes, *_DESCRIPTION, "edge_index", "node_ids", "num_nodes"}
    kept |= set() if data is given else {"adj_t"}
    if left_out := [name for name in data.to_dict() if name not in kept]:
        logging.getLogger("gnnreduce").warning(
            f"left out of {folder}: {', '.join(left_out)}; only tensors with a row for each node "
            "or edge are stored"
        )


def check_free(folder: Path) -> None:
    with reading(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise DatasetError(f"{folder}: already exists; name a new or an empty folder")
        if not (parent := folder.resolve().parent).is_dir():
            raise DatasetError(f"{folder}: there is no folder {parent}")


def _blocks(count: int, row_bytes: int = 8) -> Iterator[slice]:
    step = max(BLOCK_BYTES // max(row_bytes, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


class _Writer:
    def __init__(self, data: Data, folder: Path, parts: int) -> None:
        self.data, self.folder, self.nodes = data, folder, data.num_nodes
        self.edge_index = checked_edge_index(data.edge_index).cpu()
        self.edges = self.edge_index.shape[1]
        try:
            for end in self.edge_index:
                check_range(end, self.nodes, "edge_index")
        except BadIndexError as error:
            raise DatasetError(f"the graph is damaged: {error}") from error
        self.attributes = _tensor_attributes(data, renumbers=parts > 1)
        part = metis_parts(self.edge_index, self.nodes, parts)
        self.part_starts = [0, *part.bincount(minlength=parts).cumsum(0).tolist()]
        self.old_id = part.argsort(stable=True)
        self.new_id = self.old_id.argsort()
        self.arrays: dict[str, dict[str, Any]] = {}

    def write(self) -> None:
        data = self.data
        degree, self_loops, isolated = self._count()
        with tempfile.TemporaryFile(dir=self.folder) as file:
            rows = {"node": self.old_id, "edge": self._sort_edges(degree, file)}
            ends = (
                self.new_id[end[rows["edge"][block]]]
                for end in self.edge_index
                for block in _blocks(self.edges)
            )
            self._write_array("edge_index", torch.int64, (2, self.edges), ends)
            for name, kind in self.attributes.items():
                per = "edge" if kind == "edge" else "node"
                self._write_attribute(name, per, rows[per], is_matrix=kind == "pairs")
        self._write_ids()
        for name, entry in self.arrays.items():
            with (self.folder / f"{name}.bin").open("rb") as written:
                entry["fingerprint"] = lasting_fingerprint(written)
        content = {
            "format": FORMAT,
            "version": VERSION,
            "nodes": self.nodes,
            "edges": self.edges,
            "directed": bool(getattr(data, "directed", True)),
            "self_loops": self_loops,
            "isolated_nodes": isolated,
            "part_starts": self.part_starts,
            "class_names": [str(name) for name in self._class_names()],
            "feature_names": [str(name) for name in getattr(data, "feature_names", ())],
            "edge_feature_names": [str(name) for name in getattr(data, "edge_feature_names", ())],
            "encoding": getattr(data, "encoding", None),
            "arrays": self.arrays,
        }
        content = json.loads(json.dumps(content))  # The checksum is of what a reader will see.
        text = json.dumps({**content, "crc32": checksum_of(content)}, indent=1)
        self._write_file(MANIFEST, [text.encode()])

    def _class_names(self) -> Iterable[Any]:
        if "class_names" in self.data:
            return self.data.class_names
        y = self.data.y
        if self.attributes.get("y") != "node" or y.is_floating_point() or not y.numel():
            return ()
        # Larger integers are counts or times, and a name for each would fill the memory.
        return range(count) if (count := int(y.max()) + 1) <= MAX_CLASSES else ()

    def _count(self) -> tuple[Tensor, int, int]:
        """The in-degrees in the new order, the self-loops and the isolated nodes."""
        degree, loops = torch.zeros(self.nodes, dtype=torch.int64), 0
        sends = torch.zeros(self.nodes, dtype=torch.bool)
        for block in _blocks(self.edges):
            source, target = self.edge_index[:, block]
            degree += target.bincount(minlength=self.nodes)
            sends[source] = True
            loops += int((source == target).sum())
        return degree[self.old_id], loops, int(((degree == 0) & ~sends).sum())

    def _sort_edges(self, degree: Tensor, file: Any) -> Tensor:
        """The edges in the order of their targets: a stable counting sort, into a mapped file."""
        if not self.edges:
            return torch.empty(0, dtype=torch.int64)
        # A full disk is then an error here, and not a signal when a page is first written.
        for block in _blocks(self.edges):
            file.write(bytes(8 * (block.stop - block.start)))
        file.flush()
        order = torch.from_numpy(np.memmap(file, np.int64, "r+"))
        free = degree.cumsum(0) - degree
        for block in _blocks(self.edges):
            targets = self.new_id[self.edge_index[1, block]]
            side = build_side(targets, self.nodes, len(targets), "edge_index")
            indptr, within = side.grouped()
            counted = torch.arange(len(targets))
            places = (free - indptr[:-1])[side.grouped_ids()] + counted
            order[places] = (counted if within is None else within.long()) + block.start
            free += indptr.diff()
        return order

    def _write_attribute(self, name: str, per: str, rows: Tensor, is_matrix: bool) -> None:
        values = self.data[name].detach().cpu()

        def pieces() -> Iterator[Tensor]:
            for block in _blocks(len(rows), values[:1].nbytes):
                piece = values.index_select(0, rows[block])
                piece = piece.index_select(1, rows) if is_matrix else piece
                if name == "x" and not piece.isfinite().all():
                    raise DatasetError("data.x holds NaN or infinity")
                yield piece

        self._write_array(name, values.dtype, values.shape, pieces())
        self.arrays[name]["per"] = per

    def _write_ids(self) -> None:
        ids = getattr(self.data, "node_ids", None)
        if ids is None and len(self.part_starts) == 2:
            return
        names = Names.of(range(self.nodes) if ids is None else ids)
        if len(names) != self.nodes:
            raise DatasetError(f"data has {len(names):,} node_ids for {self.nodes:,} nodes")
        arrays = names.take(self.old_id.numpy()).to_arrays()
        for name, array in zip((ID_OFFSETS, ID_TEXT), arrays, strict=True):
            values = torch.from_numpy(array.copy())
            self._write_array(name, values.dtype, values.shape, [values])

    def _write_array(
        self, name: str, dtype: torch.dtype, shape: Iterable[int], pieces: Iterable[Tensor]
    ) -> None:
        filled = (piece.reshape(-1).view(torch.uint8).numpy() for piece in pieces if piece.numel())
        stamp = self._write_file(f"{name}.bin", filled)
        self.arrays[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": list(shape), **stamp}

    def _write_file(self, name: str, pieces: Iterable[Any]) -> dict[str, int]:
        checksum = 0
        with (self.folder / name).open("xb") as file:
            for piece in pieces:
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
            file.flush()
            os.fsync(file.fileno())
        # No later write can land on a past second, however coarse the file system's clock.
        modified = int(time.time()) - 2
        os.utime(self.folder / name, (modified, modified))
        return {"crc32": checksum, "mtime": modified}


def _tensor_attributes(data: Data, renumbers: bool) -> dict[str, Kind]:
    """The tensors to store, and what the rows of each belong to."""
    for name in ("x", "y", "edge_weight", *MASKS):
        if name in data and not isinstance(data[name], Tensor):
            raise DatasetError(f"data.{name} must be a tensor, got {type(data[name]).__name__}")
    found = {}
    for name, kind in attribute_kinds(data, lambda value: isinstance(value, Tensor)).items():
        values = data[name]
        if name == "node_ids" or (kind == "pairs" and not is_dense(values)):
            continue
        if kind == "square" and (renumbers or len(values) == data.edge_index.shape[1]):
            raise square_error(name, len(values))
        if values.layout != torch.strided:
            raise DatasetError(f"data.{name} is sparse; only dense tensors can be stored")
        if values.dtype not in _DTYPE_NAMES:
            raise DatasetError(f"data.{name} has dtype {values.dtype}, which cannot be stored")
        if not name.isidentifier() or data.__cat_dim__(name, values) != 0:
            raise DatasetError(
                f"data[{name!r}] cannot be stored; it needs a name that is an identifier, and "
                "its rows along dim 0"
            )
        found[name] = kind
    for name in _DESCRIPTION:
        if name in data and isinstance(data[name], Tensor) and data[name].numel() > 1:
            raise DatasetError(f"data.{name} is a tensor, but `load` sets that name; rename it")
    return found
