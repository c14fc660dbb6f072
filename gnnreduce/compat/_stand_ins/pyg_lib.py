"""The stand-in for pyg-lib 0.7.

It has no `segment_matmul` or `grouped_matmul`: where PyG finds them, `RGCNConv` with a mean and
`HeteroDictLinear` give other results. PyG needs neither.
"""

import pkgutil
import sys
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce._core import define_opaque, fake_id_of_each, fake_ids
from gnnreduce._neighbors import farthest, search, voxels
from gnnreduce._sampling import fake_walks, graclus_cluster, metis, walks
from gnnreduce.compat._stand_ins import pyg_ops, pyg_samplers, torch_scatter
from gnnreduce.compat._stand_ins.modules import Package, is_installed
from gnnreduce.compat._stand_ins.pyg_batches import CheckingBatches
from gnnreduce.ops._script import define_composite
from gnnreduce.ops._splines import spline_basis, spline_weighting

_CLOUDS = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
WALK = "(Tensor rowptr, Tensor col, Tensor seed, SymInt walk_length, float p=1.0, float q=1.0)"
EDGE_SAMPLE = "(Tensor start, Tensor rowptr, int count=0, float factor=1.0) -> Tensor"


def _random_walk(*arguments: Any) -> Tensor:
    return walks(*arguments)[0]


def _fake_graclus(rowptr: Tensor, *_: Any) -> Tensor:
    return rowptr.new_empty(rowptr.shape[0] - 1, dtype=torch.int64)


# The rest of each schema, and the other arguments of `define_opaque`.
OPERATORS: dict[str, Any] = {
    "knn": (
        f"({_CLOUDS}, SymInt k=1, bool cosine=False, int num_workers=1) -> Tensor",
        *(search.knn, fake_ids(2, None)),
    ),
    "radius": (
        f"({_CLOUDS}, float r=1.0, SymInt max_num_neighbors=32, int num_workers=1, "
        "bool ignore_same_index=False) -> Tensor",
        *(search.radius, fake_ids(2, None)),
    ),
    "nearest": (f"({_CLOUDS}) -> Tensor", search.nearest, fake_id_of_each),
    "fps": (
        "(Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True) -> Tensor",
        *(farthest.fps, fake_ids(None), True),
    ),
    "grid_cluster": (
        "(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor",
        *(voxels.grid_cluster, fake_id_of_each),
    ),
    "graclus_cluster": (
        "(Tensor rowptr, Tensor col, Tensor? weight=None) -> Tensor",
        *(graclus_cluster, _fake_graclus, True),
    ),
    "edge_sample": (EDGE_SAMPLE, pyg_ops.edge_sample, fake_ids(None), True),
}


def install() -> None:
    if is_installed("pyg_lib"):
        return
    _operators()
    package, pyg = Package("pyg_lib"), torch.ops.pyg
    modules: dict[str, dict[str, Any]] = {
        "ops": {name: getattr(pyg, name) for name in OPERATORS}
        | {"spline_basis": spline_basis, "spline_weighting": spline_weighting}
        | {each.__name__: each for each in pyg_ops.FUNCTIONS}
        | torch_scatter.every_function(),
        "sampler": {
            "neighbor_sample": pyg_samplers.neighbor_sample,
            "hetero_neighbor_sample": pyg_samplers.hetero_neighbor_sample,
            "random_walk": pyg.random_walk,
            "subgraph": pyg_ops.subgraph,
        },
        "partition": {"metis": metis},
    }
    # Node2Vec holds this operator, and is sent to its loader's spawned workers.
    vars(pyg.random_walk)["__reduce_ex__"] = lambda _: (
        pkgutil.resolve_name,
        ("pyg_lib.sampler:random_walk",),
    )
    sys.meta_path.insert(0, CheckingBatches())
    made = {name: package.add(name, members) for name, members in modules.items()}
    package.install("0.7.0", {**made, "cuda_version": partial(int, -1)})


@cache  # The operators last as long as their library.
def _operators() -> torch.library.Library:
    library = torch.library.Library("pyg", "FRAGMENT")
    for name, (arguments, *rest) in OPERATORS.items():
        define_opaque(library, name + arguments, *rest)
    schema = f"random_walk{WALK} -> Tensor"
    define_opaque(library, schema, _random_walk, lambda *args: fake_walks(*args)[0], True)
    pyg_samplers.define_operators(library)
    pyg_ops.define_operators(library)
    torch_scatter.define_reductions(library)
    define_composite(library, "cuda_version() -> int", partial(int, -1))
    return library
