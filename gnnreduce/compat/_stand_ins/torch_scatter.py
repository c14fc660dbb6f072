"""The stand-in for torch_scatter 2.1.2: its modules and its `torch.ops` operators."""

import sys
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnreduce import ops
from gnnreduce.compat._stand_ins.modules import Package, is_installed
from gnnreduce.ops._script import define_composite

_KINDS = "sum", "add", "mean", "min", "max"
_FUNCTIONS = {
    "scatter": ["scatter", "scatter_mul", *(f"scatter_{kind}" for kind in _KINDS)],
    "segment_coo": ["segment_coo", "gather_coo", *(f"segment_{kind}_coo" for kind in _KINDS)],
    "segment_csr": ["segment_csr", "gather_csr", *(f"segment_{kind}_csr" for kind in _KINDS)],
    "composite.std": ["scatter_std"],
    "composite.logsumexp": ["scatter_logsumexp"],
    "composite.softmax": ["scatter_softmax", "scatter_log_softmax"],
}
_ARGUMENTS = {
    "scatter": "Tensor src, Tensor index, int dim=-1, Tensor? out=None, SymInt? dim_size=None",
    "segment_coo": "Tensor src, Tensor index, Tensor? out=None, SymInt? dim_size=None",
    "gather_coo": "Tensor src, Tensor index, Tensor? out=None",
    "segment_csr": "Tensor src, Tensor indptr, Tensor? out=None",
}


def install() -> None:
    if is_installed("torch_scatter"):
        return
    if hasattr(sys.modules.get("torch_scatter"), "scatter"):
        raise RuntimeError(
            "the real torch_scatter is already imported, and its operators cannot be replaced; "
            "call gnnreduce.compat.install() before importing it or PyG"
        )
    _operators()
    _install_modules()


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` expanded to the shape of `other`: along `dim` if it is 1-D, else from axis 0."""
    lead = dim % other.dim() if src.dim() == 1 else 0
    return src.view(
        [1] * lead + list(src.shape) + [1] * (other.dim() - lead - src.dim())
    ).expand_as(other)


def _install_modules() -> None:
    package = Package("torch_scatter")
    everything: dict[str, Any] = {}
    composite: dict[str, Any] = {}
    for name, functions in _FUNCTIONS.items():
        members = {function: getattr(ops, function) for function in functions}
        made = package.add(name, {**members, "broadcast": broadcast})
        everything |= members
        if name.startswith("composite."):
            composite |= {**members, name.removeprefix("composite."): made}
    # As in the original, the functions scatter, segment_coo and segment_csr hide their modules.
    parts = {
        "composite": package.add("composite", composite, True),
        "utils": package.add("utils", {"broadcast": broadcast}),
        "__all__": [*everything, "__version__"],
    }
    package.install("2.1.2", {**everything, **parts, "cuda_version": -1})


def every_function() -> dict[str, Any]:
    return {name: getattr(ops, name) for names in _FUNCTIONS.values() for name in names}


def define_reductions(library: torch.library.Library) -> None:
    for group in "scatter", "segment_coo", "segment_csr":
        for name in _FUNCTIONS[group][1:]:
            returns = "(Tensor, Tensor)" if "_min" in name or "_max" in name else "Tensor"
            schema = f"{name}({_ARGUMENTS.get(name, _ARGUMENTS[group])}) -> {returns}"
            define_composite(library, schema, getattr(ops, name))


@cache  # The operators last as long as their library.
def _operators() -> torch.library.Library:
    library = torch.library.Library("torch_scatter", "FRAGMENT")
    define_reductions(library)
    # -1 is torch_scatter's word for a build that is tied to no CUDA version.
    define_composite(library, "cuda_version() -> int", partial(int, -1))
    return library
