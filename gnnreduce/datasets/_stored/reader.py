"""The on-disk layout, and its reader, which maps the files and copies nothing.

A folder holds `graph.json` and one `NAME.bin` for each array: its bare little-endian values, in
row-major order. The edges are sorted by target.
"""

import json
import math
import mmap
import sys
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.data import Data

from gnnreduce._base import tensors
from gnnreduce._base.torch_private import version_of
from gnnreduce.datasets._files import DatasetError, reading
from gnnreduce.datasets._request import MISSING, Request
from gnnreduce.datasets._stored.checks import Checker
from gnnreduce.datasets._stored.names import MappedNames

MANIFEST = "graph.json"
FORMAT = "gnnreduce graph"
VERSION = 2
NAME_LISTS = ("class_names", "feature_names", "edge_feature_names")
DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in (torch.bool, *tensors.DTYPES)}
# These two hold the node ids. No attribute can be called so.
ID_OFFSETS, ID_TEXT = "node_ids.offsets", "node_ids.text"

_MOST_MANIFEST_BYTES = 1 << 28
# Without it, Linux refuses a private mapping that is larger than its memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_TABLE_OPTIONS = (
    "label",
    "id",
    "source",
    "target",
    "weight",
    "sep",
    "decimal",
    "split",
    "ignore",
    "bipartite",
    "graph",
)


class Facts(NamedTuple):
    """What was worked out while a graph was written, so that nobody need read all of it again."""

    self_loops: int
    isolated_nodes: int
    # The first node of each part, and then the number of nodes.
    part_starts: list[int]


_FACTS = WeakIdKeyDictionary()
_CHECKSUMS = WeakIdKeyDictionary()


def stored_checksum(values: Any) -> int | None:
    """The CRC-32 of a tensor that is mapped from a folder, unless it has been written to."""
    if not isinstance(values, Tensor) or values.is_inference() or version_of(values):
        return None
    return _CHECKSUMS.get(values)


def stored_facts(data: Any) -> Facts | None:
    """The facts about a graph that is mapped from a folder, if its edges are still those."""
    edge_index = getattr(data, "edge_index", None) if isinstance(data, Data) else None
    if stored_checksum(edge_index) is None:
        return None
    facts = _FACTS.get(edge_index)
    return facts if facts and facts.part_starts[-1] == data.num_nodes else None


def is_stored(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() or (folder / "edge_index.bin").is_file()


def checksum_of(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def read_stored(folder: Path, request: Request) -> Data:
    content, checker = _read_manifest(folder / MANIFEST), Checker(folder)
    try:
        data = _map_graph(folder, content, checker)
    except DatasetError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError) as error:
        raise DatasetError(f"{folder / MANIFEST}: damaged ({error!r:.200})") from error
    if not checker.remember():
        request.notes.append(
            "every load reads all files to check them, as the cache cannot be written; set "
            "XDG_CACHE_HOME to a folder that can"
        )
    _check_request(folder, request, data)
    if data.y is None and content["encoding"] and not request.encoding:
        request.notes.append("stored without labels; to train, store it with --nodes and --label")
    data.notes = request.notes
    return data


def _check_request(folder: Path, request: Request, data: Data) -> None:
    given = [name for name in _TABLE_OPTIONS if getattr(request, name)]
    if request.header is not None:
        given.append("header")
    if list(request.missing) != list((request.encoding or {}).get("missing", MISSING)):
        given.append("missing")
    if request.charset != "utf-8":
        given.append("charset")
    if given:
        raise DatasetError(f"{folder}: --{given[0]} does not apply to a stored graph")
    if request.directed not in (None, data.directed):
        stored, asked = ("directed", "undirected")[:: 1 if data.directed else -1]
        raise DatasetError(f"{folder}: is stored as {stored}, and cannot be read as {asked}")
    ours, theirs = getattr(data, "encoding", None), request.encoding
    # A graph that was built in Python has no task yet, and `train` looks at its labels.
    task = ours and data.y is not None and ("regress" if data.y.is_floating_point() else "classify")
    if task and request.task not in (None, task):
        raise DatasetError(
            f"{folder}: is stored for --task {task}; store it again with --task {request.task}"
        )
    # A model that reads no edge features does not mind which the graph has.
    keys = ["columns", "edges"] if request.remembered("edges") else ["columns"]
    if ours and theirs and any(ours.get(key) != theirs.get(key) for key in keys):
        raise DatasetError(
            f"{folder}: its features are not encoded as the model's are; predict from the original "
            "files, or store it in Python from load(..., encoding=classifier.encoding)"
        )


def _read_manifest(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        text = file.read(_MOST_MANIFEST_BYTES)
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path}: truncated, or not JSON ({error})") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise DatasetError(f"{path}: does not describe a graph that gnnreduce stored")
    if manifest.get("version") not in range(1, VERSION + 1):
        raise DatasetError(
            f"{path}: the layout has version {manifest.get('version')!r}, and this gnnreduce "
            f"reads up to version {VERSION}; upgrade gnnreduce"
        )
    if manifest.pop("crc32", None) != checksum_of(manifest):
        raise DatasetError(f"{path}: damaged or edited (wrong checksum); store the graph again")
    return {"edge_feature_names": []} | manifest if manifest["version"] == 1 else manifest


def _map_graph(folder: Path, content: dict[str, Any], checker: Checker) -> Data:
    nodes, edges = int(content["nodes"]), int(content["edges"])
    arrays = {
        name: _map_array(folder, name, entry, checker) for name, entry in content["arrays"].items()
    }
    for name, values in arrays.items():
        _CHECKSUMS[values] = int(content["arrays"][name]["crc32"])
    data = Data(num_nodes=nodes)
    if ID_OFFSETS in arrays:
        offsets, text = arrays.pop(ID_OFFSETS), arrays.pop(ID_TEXT)
        _require(offsets.shape == (nodes + 1,) and offsets.dtype == torch.int64, ID_OFFSETS)
        data.node_ids = MappedNames(offsets.numpy(), text.numpy(), folder / f"{ID_OFFSETS}.bin")
    data.edge_index = arrays.pop("edge_index")
    _require(data.edge_index.shape == (2, edges), "edge_index")
    _require(data.edge_index.dtype == torch.int64, "edge_index")
    for name, values in arrays.items():
        _require(
            len(values) == {"node": nodes, "edge": edges}[content["arrays"][name]["per"]], name
        )
        data[name] = values
    for name in NAME_LISTS:
        data[name] = [str(item) for item in content[name]]
    data.directed = bool(content["directed"])
    data.encoding = content["encoding"]
    data.origin = {"name": folder.resolve().name, "rows": edges, "given_split": True}

    starts = [int(start) for start in content["part_starts"]]
    _require(starts == sorted(starts) and starts[:1] + starts[-1:] == [0, nodes], "part_starts")
    _FACTS[data.edge_index] = Facts(content["self_loops"], content["isolated_nodes"], starts)
    return data


def _require(holds: bool, name: str) -> None:
    if not holds:
        raise ValueError(f"{name} does not fit the graph")


def _map_array(folder: Path, name: str, entry: dict[str, Any], checker: Checker) -> Tensor:
    _require(name in (ID_OFFSETS, ID_TEXT) or name.isidentifier(), name)
    path, dtype, shape = folder / f"{name}.bin", DTYPES[entry["dtype"]], entry["shape"]
    expected = math.prod(map(int, shape)) * dtype.itemsize
    with reading(path):
        if (size := path.stat().st_size) != expected:
            cause = "truncated" if size < expected else "damaged"
            raise DatasetError(f"{path}: {cause}; has {size:,} bytes of {expected:,}")
        if expected == 0:
            return torch.empty(shape, dtype=dtype)
        with path.open("rb") as file:
            checker.check(path, file, entry)
            # Private, so that a write to the tensor neither crashes nor reaches the file.
            mapped = mmap.mmap(file.fileno(), expected, mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(mapped, dtype=dtype).view(shape)
