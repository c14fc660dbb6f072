"""Calls a model on trial, and leaves no trace in it or in any stream of random numbers."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from gnnreduce._base.snapshots import restore, snapshot_of
from gnnreduce._base.torch_private import AnyRunningNorm
from gnnreduce.training._devices import random_state, set_random_state

_DROPOUTS = (
    torch.dropout,
    functional.dropout,
    functional.dropout1d,
    functional.dropout2d,
    functional.alpha_dropout,
    functional.feature_alpha_dropout,
)

# For each other kind of draw, a value that it could give, from its result and its arguments.
_STEADY: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("randn", "randn_like", "normal_"), lambda out, *_: out.zero_()),
    **dict.fromkeys(("rand", "rand_like", "uniform_"), lambda out, *_: out.fill_(0.75)),
    **dict.fromkeys(("bernoulli", "bernoulli_", "exponential_"), lambda out, *_: out.fill_(1)),
    "normal": lambda out, mean=0, *_: torch.zeros_like(out) + mean,
    "rrelu": lambda out, x, *_: functional.leaky_relu(x, 0.25),
    "gumbel_softmax": lambda out, logits, *_: logits.softmax(-1),
}


class _WithoutNoise(TorchFunctionMode):
    """Dropout keeps everything and other noise is constant, so that two runs can be compared."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DROPOUTS and args:
            return args[0]
        out = func(*args, **(kwargs or {}))
        steady = _STEADY.get(getattr(func, "__name__", ""))
        if steady is None or (not args and func.__name__ in ("rrelu", "gumbel_softmax")):
            return out
        with torch.no_grad():
            return steady(out, *args)


class Sandbox:
    """While it is open, the model holds `stand_in(t)` for each tensor `t` of its own.

    The model is changed in place and then restored. A copy would not do: hooks, closures and bound
    methods would still lead to the original.

    Attributes:
        has_drawn: Whether any call so far has drawn random numbers.
        is_calm: Puts all but the norms in evaluation mode.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model, self.device = model, device
        self.has_drawn = self.is_calm = False

    @contextmanager
    def open(self, stand_in: Callable[[Tensor], Tensor]) -> Iterator[None]:
        kinds = {module: type(module) for module in self.model.modules()}
        tables: dict[int, tuple[Any, Any]] = {}
        # A scripted module keeps its state outside of Python's dicts.
        scripted = [
            (module, module.training, [buffer.clone() for buffer in module.buffers(recurse=False)])
            for module in kinds
            if isinstance(module, torch.jit.ScriptModule)
        ]
        streams = self._streams()
        try:
            for module in kinds:
                _swap(vars(module), stand_in, tables)
                if self.is_calm and not isinstance(module, AnyRunningNorm):
                    module.training = False
            with _WithoutNoise(), torch.compiler.set_stance("force_eager"):
                yield
        finally:
            restore(list(tables.values()))
            for module, kind in kinds.items():
                if type(module) is not kind:  # A lazy module changes its class.
                    module.__class__ = kind
            for module, mode, saved in scripted:
                module.training = mode
                for buffer, values in zip(module.buffers(recurse=False), saved, strict=True):
                    buffer.data.copy_(values)
            self._rewind(*streams)

    def _streams(self) -> tuple[Any, Any, Any]:
        return random_state(self.device), np.random.get_state(), random.getstate()

    def _rewind(self, of_torch: Any, of_numpy: Any, of_python: Any) -> None:
        now = self._streams()
        self.has_drawn |= (
            not all(torch.equal(state, now[0][name]) for name, state in of_torch.items())
            or not all(map(np.array_equal, of_numpy, now[1]))
            or of_python != now[2]
        )
        set_random_state(of_torch, self.device)
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def _swap(table: Any, stand_in: Callable[[Tensor], Tensor], tables: dict[int, Any]) -> None:
    """Notes what a dict, list or set holds, and those within it, and replaces their state."""
    if id(table) in tables:
        return
    (tables[id(table)],) = snapshot_of([table])
    content = tables[id(table)][1]
    if isinstance(table, set):
        return
    for key, value in content.items() if isinstance(table, dict) else enumerate(content):
        if isinstance(value, dict | list | set):
            _swap(value, stand_in, tables)
        elif isinstance(value, torch.Generator):
            table[key] = value.clone_state()
        elif is_lazy(value):
            kind: Any = type(value)
            table[key] = kind(value.requires_grad, value.device, value.dtype)
        elif isinstance(value, nn.Parameter):
            table[key] = nn.Parameter(stand_in(value), value.requires_grad)
        elif isinstance(value, Tensor):
            table[key] = stand_in(value)
