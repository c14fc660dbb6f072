"""Puts PyG's pooling functions on our kernels, while a module that calls them runs.

`global_mean_pool` is a name in the model's source, not a part of the model that could be replaced.
So hooks on the module replace the `scatter` that such functions call, and then put PyG's back.
"""

import sys
import threading
import weakref
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.nn.pool.consecutive import consecutive_cluster
from torch_geometric.utils import scatter as pyg_scatter

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.tensors import DTYPES
from gnnreduce._base.torch_private import forward_hooks
from gnnreduce.layers._passing.recognition import is_ours
from gnnreduce.layers._pool.clusters import check_within_graphs
from gnnreduce.layers._scripting import disguised
from gnnreduce.ops import scatter

_NAMES = frozenset(
    (
        "global_add_pool",
        "global_mean_pool",
        "global_max_pool",
        "max_pool",
        "max_pool_x",
        "avg_pool",
        "avg_pool_x",
    )
)
_FUNCTIONS = tuple(getattr(pyg, name) for name in _NAMES)
_HOMES: tuple[Any, ...] = tuple({sys.modules[function.__module__] for function in _FUNCTIONS})
_SIZED = pyg.avg_pool_x.__code__, pyg.max_pool_x.__code__

_LOCK = threading.Lock()
_DEPTHS: dict[int, int] = {}  # For each thread that is inside such modules, how many.


def redirect_readouts(module: nn.Module) -> str | None:
    """Adds the hooks if `module` refers to a pooling function, and says so."""
    if _enter not in forward_hooks(module).values():
        if not _refers_to_readout(module):
            return None
        module.register_forward_pre_hook(_enter, prepend=True)
        module.register_forward_hook(_leave, always_call=True)
    vars(module)["__prepare_scriptable__"] = _WithoutHooks(module)
    return "its calls of PyG's pooling functions run on gnnreduce"


class _WithoutHooks:
    """Hides the hooks from TorchScript, which would compile them. Saved models name this class."""

    def __init__(self, module: nn.Module | None) -> None:
        # Weak, so that a model's memory is freed as soon as it is deleted.
        self.module = type(None) if module is None else weakref.ref(module)

    def __call__(self) -> nn.Module:
        module = self.module()
        if module is None:
            raise BadValueError("this is a shallow copy of a model; accelerate it to script it")
        own = getattr(type(module), "__prepare_scriptable__", None)
        if own is not None and not is_ours(own):
            module = own(module)
        return disguised(module, (_enter, _leave))

    def __reduce__(self) -> Any:
        return _WithoutHooks, (self.module(),)


def _refers_to_readout(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return False
    members = [value for cls in type(module).__mro__[:-2] for value in vars(cls).values()]
    return any(_leads_to_readout(value, 2) for value in [*vars(module).values(), *members])


def _leads_to_readout(value: Any, depth: int) -> bool:
    """Whether `value` is a pooling function, or gets to one within `depth` references."""
    if isinstance(value, FunctionType) and value in _FUNCTIONS:
        return True
    if depth == 0:
        return False
    if isinstance(value, FunctionType):
        names = _names_in(value.__code__)
        if not _NAMES.isdisjoint(names):
            return True
        found = [value.__globals__.get(name) for name in names]
        found.append(getattr(value, "__wrapped__", None))
    elif isinstance(value, (partial, staticmethod)):
        found = [value.func if isinstance(value, partial) else value.__func__]
    elif type(value) in (list, tuple, dict):
        found = list(value.values() if isinstance(value, dict) else value)
    else:
        return False
    return any(_leads_to_readout(each, depth - 1) for each in found)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _enter(module: nn.Module, inputs: Any) -> None:
    if torch.compiler.is_compiling():  # The compiler then has PyG's own few steps to fuse.
        return
    thread = threading.get_ident()
    with _LOCK:
        _DEPTHS[thread] = _DEPTHS.get(thread, 0) + 1
        for home, name, _ in _PYGS:
            setattr(home, name, _OURS[name])


def _leave(module: nn.Module, inputs: Any, output: Any) -> None:
    if torch.compiler.is_compiling():
        return
    thread = threading.get_ident()
    with _LOCK:
        depth = _DEPTHS.pop(thread, 0) - 1
        if depth > 0:
            _DEPTHS[thread] = depth
        if not _DEPTHS:
            for home, name, function in _PYGS:
                setattr(home, name, function)


def _scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    is_moved = (
        not torch.compiler.is_compiling()
        and threading.get_ident() in _DEPTHS
        and isinstance(src, Tensor)
        and src.dtype in DTYPES
        and (src.is_floating_point() or reduce != "mean")  # Ours would floor it.
    )
    if not is_moved:
        return pyg_scatter(src, index, dim, dim_size, reduce)
    # With a `size`, PyG's `avg_pool_x` and `max_pool_x` never look at their `batch` again.
    caller = sys._getframe(2)
    if caller.f_code in _SIZED and caller.f_locals["size"] is not None:
        batch = caller.f_locals["batch"]
        if batch is not None:
            check_within_graphs(scatter(batch, index, 0, reduce="max")[index], batch)
    return scatter(src, index, dim, dim_size=dim_size, reduce=reduce)


def _consecutive_cluster(src: Tensor) -> tuple[Tensor, Tensor]:
    """PyG's, with a note on its second result for `_pool_batch`, which is given only that."""
    cluster, members = consecutive_cluster(src)
    if not torch.compiler.is_compiling() and threading.get_ident() in _DEPTHS:
        vars(members)["cluster"] = cluster
    return cluster, members


def _pool_batch(perm: Tensor, batch: Tensor) -> Tensor:
    graphs, cluster = batch[perm], getattr(perm, "cluster", None)
    if cluster is not None:
        check_within_graphs(graphs[cluster], batch)
    return graphs


_OURS = {
    "scatter": _scatter,
    "consecutive_cluster": _consecutive_cluster,
    "pool_batch": _pool_batch,
}
_PYGS = [(home, name, vars(home)[name]) for home in _HOMES for name in _OURS if name in vars(home)]
