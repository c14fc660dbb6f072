"""The stand-in for torch_cluster 1.6.3: its modules and its `torch.ops` operators."""

import warnings
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce import ops
from gnnreduce._base.checks import number
from gnnreduce._base.errors import BadValueError
from gnnreduce._core import define_opaque, fake_ids, opaque
from gnnreduce._neighbors import farthest
from gnnreduce._sampling import fake_walks, walks
from gnnreduce.compat._stand_ins import pyg_lib
from gnnreduce.compat._stand_ins.modules import Package, is_installed
from gnnreduce.compat._stand_ins.pyg_ops import edge_sample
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
        "radius": [radius, radius_graph],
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


# Unlike ours, these two keep at most 32 neighbours by default.
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    return ops.radius(
        x, y, r, batch_x, batch_y, max_num_neighbors, num_workers, batch_size, ignore_same_index
    )


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    return ops.radius_graph(x, r, batch, loop, max_num_neighbors, flow, num_workers, batch_size)


@opaque(
    "neighbor_sampler(Tensor start, Tensor rowptr, float size) -> Tensor",
    fake=fake_ids(None),
    is_random=True,
)
def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """The positions of `size` random edges of each node in `start`; up to 1, it is a share."""
    if not (size := number("size", size)) > 0:
        raise BadValueError(f"size is {size}; expected a positive number")
    return edge_sample(start, rowptr, 0 if size <= 1 else int(size), size)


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
    schema = f"neighbor_sampler{pyg_lib.EDGE_SAMPLE}"
    define_opaque(library, schema, edge_sample, fake_ids(None), True)
    define_composite(library, "cuda_version() -> int", partial(int, -1))
    return library
