"""Says what fusion does with a model."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from gnnreduce._base.errors import BadTypeError
from gnnreduce._fusion.recording.notes import NOTEBOOK, Notebook, Place


class FusionReport(list[Place]):
    """The places of one run, in order. Each has a `file`, `line`, `fused`, `reason` and `bytes`."""

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or (
            "nothing was recorded. The layers in gnnreduce.layers have their own kernels, and are "
            "not listed. For any other code, call accelerate(model) first"
        )

    __repr__ = __str__


def fusion_report(model: Callable[..., Any], *inputs: Any, **keywords: Any) -> FusionReport:
    """Runs a model once, and reports which lines of its code were fused, and why others were not.

    Code is fused when its gathers, its work on the edges and its reduction run together, with no
    tensor that has a row for each edge. The model's buffers and the random state are left as they
    were.

    Args:
        model: A module or a function, as you run it: accelerated or compiled.
        *inputs: The model's positional arguments. Give them their real size, since small graphs are
            not fused.
        **keywords: The model's keyword arguments.

    Returns:
        A list that prints as a report. Each item has a `file` and a `line`, whether that line was
        `fused`, the `reason` if it was not, and the `bytes` that it allocated for tensors with a
        row for each edge. The list is empty if nothing was recorded, as for the built-in layers
        that have kernels of their own.

    Example:
        >>> from gnnreduce.layers import MessagePassing
        >>> class Gated(MessagePassing):
        ...     def forward(self, x, edge_index):
        ...         return self.propagate(edge_index, x=x)
        ...
        ...     def message(self, x_i, x_j):
        ...         return x_i.sigmoid() * x_j
        >>> x, edge_index = torch.randn(1000, 64), torch.randint(1000, (2, 20_000))
        >>> [place.fused for place in fusion_report(Gated(), x, edge_index)]
        [True]
    """
    if not callable(model):
        raise BadTypeError(f"model is a {type(model).__name__}; expected a module or a function")
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in (model.modules() if isinstance(model, nn.Module) else ())
        for name, buffer in module.named_buffers(recurse=False)
        if not is_lazy(buffer)
    ]
    notebook = Notebook()
    token = NOTEBOOK.set(notebook)
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            model(*inputs, **keywords)
    finally:
        NOTEBOOK.reset(token)
        for module, name, buffer, values in buffers:
            if getattr(module, name, None) is not buffer:
                setattr(module, name, buffer)
            if buffer.shape == values.shape:
                buffer.data.copy_(values)
    sizes: Counter[Place] = Counter()  # A line that runs several times is listed once.
    for place in notebook.places or notebook.too_small:
        sizes[place._replace(bytes=0)] += place.bytes
    return FusionReport(place._replace(bytes=size) for place, size in sizes.items())
