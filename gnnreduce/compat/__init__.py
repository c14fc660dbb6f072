"""Runs code that was written for torch_scatter or PyG on our kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from gnnreduce.compat import legacy
from gnnreduce.compat._stand_ins.torch_scatter import install

if TYPE_CHECKING:
    from gnnreduce.compat._accelerate import accelerate  # noqa: F401

__all__ = ["install", "legacy"]


def __getattr__(name: str) -> Any:
    # This imports PyG, which must come after `install` if it is to find the stand-in.
    if name == "accelerate":
        return importlib.import_module("gnnreduce.compat._accelerate").accelerate
    raise AttributeError(f"module 'gnnreduce.compat' has no attribute {name!r}")
