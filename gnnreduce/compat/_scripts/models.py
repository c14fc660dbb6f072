"""Accelerates each model when it is first called, or first put in training or evaluation mode.

A global forward hook would not do. It runs after torch has looked `forward` up, and while there
is one every layer must take its slow path, since the hook might watch its parts.
"""

import copyreg
import warnings
import weakref
from collections.abc import Callable
from functools import wraps
from types import MethodType
from typing import Any

import torch
from torch import fx, nn

from gnnreduce._base import torch_private as private
from gnnreduce._base.modes import is_eager
from gnnreduce.compat._accelerate import accelerate

# The living modules that have been seen, by id. Each reference removes its own entry.
_SEEN: dict[int, weakref.ref[nn.Module]] = {}
# For each module whose class was changed here, the class that it got and the one that it had.
_CLASSES: weakref.WeakKeyDictionary[nn.Module, tuple[type, type]] = weakref.WeakKeyDictionary()


class _AcceleratingCall:
    """Stands for `Module.__call__`, and accelerates a module as that method is looked up.

    The lookup gives torch's own method, so no frame of ours is on the stack during a call. Dynamo
    would compile such a frame once for every class of module, and soon reach its limit.
    """

    def __init__(self, tell: Callable[[str], object]) -> None:
        self.call, self.tell = nn.Module.__call__, tell

    @private.never_traced
    def __get__(self, module: nn.Module | None, owner: type | None = None) -> Any:
        if module is None:
            return self  # fx puts back what it finds here when it has finished tracing.
        if id(module) not in _SEEN:
            before = type(module)
            _accelerate_new(module, self.tell)
            if type(module) is not before and isinstance(module, torch.jit.ScriptModule):
                return module.__call__  # Its new class records there, and not in `forward`.
        return MethodType(self.call, module)

    def __call__(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(module, *args, **kwargs)

    def remove(self) -> None:
        if vars(nn.Module)["__call__"] is self:
            nn.Module.__call__ = self.call  # type: ignore[method-assign]


def accelerate_models(tell: Callable[[str], object]) -> None:
    """Changes `nn.Module` for the rest of the process. `tell` is given lines for the report."""
    call, set_mode = _AcceleratingCall(tell), nn.Module.train

    # This reaches a model of which only other methods are called, such as `encode` and `loss`.
    @wraps(set_mode)
    def train(self: nn.Module, mode: bool = True) -> nn.Module:
        if not torch.compiler.is_compiling() and id(self) not in _SEEN:
            _accelerate_new(self, tell)
        return set_mode(self, mode)

    # Dynamo traces `super().__call__` only if it finds torch's own function there.
    private.before_compiled_code(call.remove)
    nn.Module.__call__ = call  # type: ignore[method-assign]
    nn.Module.train = train  # type: ignore[method-assign,assignment]


@private.never_traced
def _accelerate_new(model: nn.Module, tell: Callable[[str], object]) -> None:
    # A class must not change under a tracer, nor before `Module.__init__` has run.
    if private.is_script_compiling() or not is_eager() or not hasattr(model, "training"):
        return
    # `torch.jit.trace` looks at every attribute of a holder whose parts have no graphs yet.
    is_from_jit = type(model).__module__.startswith("torch.jit")
    if is_from_jit and not isinstance(model, torch.jit.ScriptModule):
        return
    name, before = type(model).__name__, {}
    _remember(model)

    def tell_obstacle(path: str, outcome: str) -> None:
        if outcome.startswith("left "):
            tell(f"{name}{'.' * bool(path)}{path}: {outcome}")

    try:
        for module in model.modules():
            before[module] = type(module)
            _remember(module)
        accelerate(model, report=tell_obstacle)
    except Exception as error:  # The script did not ask for this call, and must go on.
        warnings.warn(f"gnnreduce could not accelerate all of {name}: {error!r}", stacklevel=3)
    changed = [module for module, kind in before.items() if type(module) is not kind]
    if changed:
        tell(f"{name}: accelerated")
    for module in changed:
        if not isinstance(module, (fx.GraphModule, torch.jit.ScriptModule)):
            _CLASSES[module] = type(module), before[module]
            copyreg.pickle(type(module), _reduce_to_original)


def _remember(module: nn.Module) -> None:
    key, forget = id(module), _SEEN.pop
    _SEEN[key] = weakref.ref(module, lambda _: forget(key, None))


def _reduce_to_original(module: nn.Module) -> Any:
    """Pickles or copies a module with the class that the script gave it, so that the file opens
    without gnnreduce. A copy is accelerated in its turn when it is used."""
    given, original = _CLASSES.get(module, (None, None))
    if type(module) is not given:  # The script chose this class itself.
        return module.__reduce_ex__(2)
    return object.__new__, (original,), module.__getstate__()
