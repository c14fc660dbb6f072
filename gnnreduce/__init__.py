"""Fast, deterministic message passing for graph learning on PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from gnnreduce._base import moved as _moved  # noqa: F401 (lets stored pickles open)
from gnnreduce._fusion.report import fusion_report as fusion_report
from gnnreduce.ops import *  # noqa: F403
from gnnreduce.ops import __all__ as __all__

if TYPE_CHECKING:  # For editors and type checkers; see `__getattr__`.
    from gnnreduce import compat, datasets, layers, sparse, training  # noqa: F401
    from gnnreduce.compat._accelerate import accelerate  # noqa: F401

__version__ = "0.1.0"
_SUBPACKAGES = ("compat", "datasets", "layers", "sparse", "training")


def __getattr__(name: str) -> Any:
    # These bring in PyG, pandas or SciPy, which take seconds, so they load on first use.
    if name in _SUBPACKAGES:
        return importlib.import_module(f"gnnreduce.{name}")
    if name == "accelerate":
        return importlib.import_module("gnnreduce.compat").accelerate
    raise AttributeError(f"module 'gnnreduce' has no attribute {name!r}")
