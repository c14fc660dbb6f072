"""Has PyG's searches check their batch vector.

They turn it into pointers before they call pyg-lib, with no check, so an unsorted one would join
points of different graphs, and no operator could tell. With ours in its place, they also compile
as one graph.
"""

import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from torch import Tensor

from gnnreduce._core import fake_ids, opaque
from gnnreduce._neighbors.clouds import pointers_of

# Each of these uses PyG's `index2ptr` for nothing else.
_SEARCHING = "pool", "conv.edge_conv", "conv.gravnet_conv", "conv.x_conv"


@opaque("index2ptr(Tensor index, SymInt? size=None) -> Tensor", fake=fake_ids(None))
def index2ptr(index: Tensor, size: int | None = None) -> Tensor | None:
    return pointers_of("batch", index, index, size)


class CheckingBatches(MetaPathFinder):
    """Acts when `torch_geometric.nn` is imported."""

    def find_spec(self, name: str, path: Any, _: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "torch_geometric.nn" else None
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                for each in _SEARCHING:
                    if user := sys.modules.get(f"{name}.{each}"):
                        vars(user)["index2ptr"] = index2ptr

            spec.loader.exec_module = exec_module
        return spec
