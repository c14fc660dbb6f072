"""Runs code that was written for PyG or its add-ons on our kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from gnnreduce.compat import legacy
from gnnreduce.compat._stand_ins.every import install

if TYPE_CHECKING:
    from gnnreduce.compat._accelerate import accelerate  # noqa: F401

__all__ = ["install", "legacy"]


def __getattr__(name: str) -> Any:
    # This imports PyG, which must come after `install` if it is to find the stand-ins.
    if name == "accelerate":
        return importlib.import_module("gnnreduce.compat._accelerate").accelerate
    raise AttributeError(f"module 'gnnreduce.compat' has no attribute {name!r}")
