"""Loads the C++ extension, and gives it torch's thread pool."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gnnreduce._base.torch_private import is_ordinary


def _load() -> Any:
    try:
        engine = importlib.import_module("gnnreduce._native")
    except ImportError as error:
        raise ImportError(
            f"gnnreduce's C++ extension could not be loaded from {Path(__file__).parents[1]}"
            f" ({error})."
            " In a checkout, build it with `make build` or `pip install -e .`; after"
            " `pip install .`, run Python from another folder, as the checkout hides the package."
        ) from error
    library = "libtorch_cpu.dylib" if sys.platform == "darwin" else "libtorch_cpu.so"
    bundled = Path(torch.__file__).parent / "lib" / library
    try:
        engine.attach_thread_pool(str(bundled) if bundled.exists() else library)
    except RuntimeError as error:
        raise ImportError(
            f"gnnreduce needs torch 2.10 or later, found {torch.__version__}: {error}"
        ) from error
    wanted = os.environ.get("GNNREDUCE_ISA")
    if wanted:
        if wanted not in engine.instruction_sets():
            raise ImportError(
                f"GNNREDUCE_ISA is {wanted!r}; expected one that this processor and build have: "
                + ", ".join(engine.instruction_sets())
            )
        engine.use_instruction_set(wanted)
    engine.know_torch(torch, is_ordinary)
    return engine


NATIVE = _load()
# Whether each of a tuple is None, or an ordinary tensor whose storage is as large as its shape.
are_readable: Callable[[tuple[Any, ...]], bool] = NATIVE.are_readable
