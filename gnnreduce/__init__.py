"""Fast, deterministic message passing for graph learning on PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from gnnreduce._base import moved as _moved  # noqa: F401 (lets stored pickles open)
from gnnreduce.ops import (
    Graph,
    clear_cache,
    dot_attention,
    edge_softmax,
    gat_attention,
    gather_coo,
    gather_csr,
    gatv2_attention,
    lower,
    propagate,
    scatter,
    scatter_add,
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_softmax,
    scatter_std,
    scatter_sum,
    sddmm,
    segment_add_coo,
    segment_add_csr,
    segment_coo,
    segment_csr,
    segment_max_coo,
    segment_max_csr,
    segment_mean_coo,
    segment_mean_csr,
    segment_min_coo,
    segment_min_csr,
    segment_reduce,
    segment_sum_coo,
    segment_sum_csr,
)

if TYPE_CHECKING:  # For editors and type checkers; see `__getattr__`.
    from gnnreduce import compat, datasets, layers, sparse, training  # noqa: F401
    from gnnreduce.compat._accelerate import accelerate  # noqa: F401

__version__ = "0.1.0"
__all__ = [
    "Graph",
    "clear_cache",
    "dot_attention",
    "edge_softmax",
    "gat_attention",
    "gather_coo",
    "gather_csr",
    "gatv2_attention",
    "lower",
    "propagate",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "sddmm",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_reduce",
    "segment_sum_coo",
    "segment_sum_csr",
]

_SUBPACKAGES = ("compat", "datasets", "layers", "sparse", "training")


def __getattr__(name: str) -> Any:
    # These bring in PyG, pandas or SciPy, which take seconds, so they load on first use.
    if name in _SUBPACKAGES:
        return importlib.import_module(f"gnnreduce.{name}")
    if name == "accelerate":
        return importlib.import_module("gnnreduce.compat").accelerate
    raise AttributeError(f"module 'gnnreduce' has no attribute {name!r}")
