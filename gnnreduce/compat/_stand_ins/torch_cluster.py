"""The stand-in for torch_cluster 1.6.3: its modules and its `torch.ops` operators."""

import warnings
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce import ops
from gnnreduce._base.checks import check_index, number
from gnnreduce._base.errors import BadValueError
from gnnreduce._core import check_range, define_opaque, fake_ids
from gnnreduce._neighbors import farthest
from gnnreduce._neighbors.clouds import host_pointers
from gnnreduce._sampling import fake_walks, walks
from gnnreduce.compat._stand_ins import pyg_lib
from gnnreduce.compat._stand_ins.modules import Package, is_installed
from gnnreduce.ops._script import define_composite


def install() -> None:
    if is_installed("torch_cluster"):
        return
    _operators()
    functions: dict[str, list[Any]] = {
        "fps": [ops.fps],
        "graclus": [ops.graclus_cluster],
        "grid": [ops.grid_cluster],
        "knn": [ops.knn, ops.knn_graph],
        "nearest": [ops.nearest],
        "radius": [ops.radius, ops.radius_graph],
        "rw": [ops.random_walk],
        "sampler": [neighbor_sampler],
    }
    package = Package("torch_cluster")
    members = {name: {each.__name__: each for each in some} for name, some in functions.items()}
    modules = {name: package.add(name, some) for name, some in members.items()}
    everything = {name: each for some in members.values() for name, each in some.items()}
    # As in the original, a function hides the module of its name.
    names = {"__all__": [*everything, "__version__"], "cuda_version": -1}
    package.install("1.6.3", modules | everything | names)
    # PyG would ask its users to remove what they have not installed.
    warnings.filterwarnings("ignore", "'torch-cluster' is no longer necessary", DeprecationWarning)


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """The positions of `size` random edges of each node in `start`; up to 1, it is a share."""
    check_index("start", start)
    check_index("rowptr", rowptr)
    rowptr = host_pointers("rowptr", rowptr, int(rowptr.max())).to(start.device)
    check_range(start, len(rowptr) - 1, "start")
    if not (size := number("size", size)) > 0:
        raise BadValueError(f"size is {size}; expected a positive number")
    degrees = rowptr.diff()[start]
    counts = (degrees * size).ceil() if size <= 1 else degrees.clamp(max=int(size))
    rows = torch.repeat_interleave(degrees)
    ranks = torch.arange(len(rows), device=rows.device) - (degrees.cumsum(0) - degrees)[rows]
    shuffle = torch.randperm(len(rows), device=rows.device)
    shuffle = shuffle[rows[shuffle].argsort(stable=True)]
    return (rowptr[start][rows] + ranks)[shuffle][ranks < counts[rows]]


@cache  # The operators last as long as their library.
def _operators() -> torch.library.Library:
    library = torch.library.Library("torch_cluster", "FRAGMENT")
    renamed = {"grid_cluster": "grid", "graclus_cluster": "graclus"}
    for name in "knn", "radius", "nearest", *renamed:
        arguments, *rest = pyg_lib.OPERATORS[name]
        define_opaque(library, renamed.get(name, name) + arguments, *rest)
    schema = "fps(Tensor src, Tensor ptr, Tensor ratio, bool random_start) -> Tensor"
    define_opaque(library, schema, farthest.fps, fake_ids(None), True)
    schema = f"random_walk{pyg_lib.WALK} -> (Tensor, Tensor)"
    define_opaque(library, schema, walks, fake_walks, True)
    define_composite(library, "cuda_version() -> int", partial(int, -1))
    return library
