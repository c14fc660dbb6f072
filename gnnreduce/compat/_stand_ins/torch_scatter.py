"""The stand-in for torch_scatter 2.1.2: its modules and its `torch.ops` operators."""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from gnnreduce import ops
from gnnreduce.ops._script import define_composite

VERSION = "2.1.2+gnnreduce"
# A process with this folder on its path gets the stand-in by importing it, as a spawned one must.
FOLDER = str(Path(__file__).with_name("path"))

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
_LIBRARIES: list[torch.library.Library] = []  # The operators last as long as their library.


def install() -> None:
    """Makes `import torch_scatter` give gnnreduce's operators, here and in spawned workers.

    Call it before PyG is imported, since PyG looks for torch_scatter only then.
    """
    loaded = sys.modules.get("torch_scatter")
    if getattr(loaded, "__version__", None) == VERSION:
        return
    if hasattr(loaded, "scatter"):
        raise RuntimeError(
            "the real torch_scatter is already imported, and its operators cannot be replaced; "
            "call gnnreduce.compat.install() before importing it or PyG"
        )
    if not _LIBRARIES:
        _LIBRARIES.append(_define_operators())
    sys.modules.update(_modules())
    if FOLDER not in sys.path:
        sys.path.insert(0, FOLDER)


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` expanded to the shape of `other`: along `dim` if it is 1-D, else from axis 0."""
    lead = dim % other.dim() if src.dim() == 1 else 0
    return src.view(
        [1] * lead + list(src.shape) + [1] * (other.dim() - lead - src.dim())
    ).expand_as(other)


def _modules() -> dict[str, ModuleType]:
    modules = {}

    def module(name: str, members: dict[str, Any], is_package: bool = False) -> ModuleType:
        spec = ModuleSpec(f"torch_scatter.{name}".rstrip("."), None, is_package=is_package)
        modules[spec.name] = made = module_from_spec(spec)
        vars(made).update(members, __file__=__file__)
        return made

    everything: dict[str, Any] = {}
    composite: dict[str, Any] = {}
    for name, functions in _FUNCTIONS.items():
        members = {function: getattr(ops, function) for function in functions}
        made = module(name, {**members, "broadcast": broadcast})
        everything |= members
        if name.startswith("composite."):
            composite |= {**members, name.removeprefix("composite."): made}
    # As in the original, the functions scatter, segment_coo and segment_csr hide their modules.
    parts = {
        "composite": module("composite", composite, True),
        "utils": module("utils", {"broadcast": broadcast}),
        "__all__": [*everything, "__version__"],
    }
    module("", {**everything, **parts, "__version__": VERSION, "cuda_version": -1}, True)
    return modules


def _define_operators() -> torch.library.Library:
    library = torch.library.Library("torch_scatter", "FRAGMENT")
    for group in "scatter", "segment_coo", "segment_csr":
        for name in _FUNCTIONS[group][1:]:
            returns = "(Tensor, Tensor)" if "_min" in name or "_max" in name else "Tensor"
            schema = f"{name}({_ARGUMENTS.get(name, _ARGUMENTS[group])}) -> {returns}"
            define_composite(library, schema, getattr(ops, name))
    # -1 is torch_scatter's word for a build that is tied to no CUDA version.
    define_composite(library, "cuda_version() -> int", partial(int, -1))
    return library
