"""Migrates a saved model whose readout has the two hooks that `accelerate` once gave it."""

import weakref
from typing import Any

import torch
from torch import nn

from gnnreduce._base.torch_private import remove_forward_hooks
from gnnreduce.compat._accelerate import accelerate


def migrate(module: nn.Module, *_: Any) -> None:
    """Stands for both hooks. A pickle sets a module's state last, so this is the first chance."""
    if not torch.compiler.is_compiling():
        remove_forward_hooks(module, migrate)
        vars(module).pop("__prepare_scriptable__", None)
        accelerate(module)


class MigratingForScript:
    """Stands for the `__prepare_scriptable__` that hid the hooks from TorchScript."""

    def __init__(self, module: nn.Module | None) -> None:
        self.module = type(None) if module is None else weakref.ref(module)

    def __call__(self) -> Any:
        module: Any = self.module()
        migrate(module)
        return getattr(module, "__prepare_scriptable__", lambda: module)()

    def __reduce__(self) -> Any:
        return MigratingForScript, (self.module(),)
