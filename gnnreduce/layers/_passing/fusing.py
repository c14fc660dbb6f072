"""Runs a layer's own methods on edge values that are computed only when they must be."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gnnreduce._base.torch_private import (
    break_graph,
    is_ordinary,
    is_watched,
    may_leave_inductors_graph,
    owner_of,
    saved_tensor_hooks,
)
from gnnreduce._fusion import (
    Capture,
    RetryError,
    ScalingCapture,
    cause_not_to_capture,
    cause_not_to_fuse,
    notes,
)
from gnnreduce.layers._passing.arguments import Arguments
from gnnreduce.layers._passing.undoing import Undo
from gnnreduce.ops import Graph

# The layers whose code left what can be captured, and how. They are not tried again.
_GIVEN_UP: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()


def _unpaired(values: Iterable[Any]) -> list[Any]:
    return [own for each in values for own in (each if type(each) in (tuple, list) else [each])]


def leave_inductor(edge_index: Any, values: Iterable[Any]) -> None:
    """Ends an ordinary `torch.compile`'s graph before a call that is faster outside it."""
    if not (torch.compiler.is_dynamo_compiling() and may_leave_inductors_graph()):
        return
    given = _unpaired(values)
    floats = [each for each in given if isinstance(each, Tensor) and each.is_floating_point()]
    if not (floats and floats[0].is_cpu and floats[0].dtype is torch.float32):
        return
    if isinstance(edge_index, Graph):
        edges = edge_index.num_edges
    elif isinstance(edge_index, Tensor) and edge_index.layout == torch.strided:
        edges = edge_index.shape[-1]
    else:
        return
    width = max([each.shape[1:].numel() for each in floats])
    if cause_not_to_fuse(floats[0].device, edges, width) is None:
        break_graph()


def fused(layer: Any, arguments: Arguments, method: Any, run: Callable[[], Any]) -> Any:
    """The result of `run`, which calls `method` with its values from `arguments`."""
    if torch.compiler.is_compiling():
        return run()
    capture = _capture_for(layer, arguments)
    with notes.inside(method):
        if isinstance(capture, Capture):
            given = [
                owner_of(each) for each in _unpaired(arguments.given.values()) if is_ordinary(each)
            ]
            before = Undo(list(layer.modules()), given, capture.device)
            capture.given.update(map(id, given))
            arguments.capture, arguments.guard = capture, before
            try:
                out = run()
                capture.settle()
                capture.close()
                return out
            except RetryError as error:
                _GIVEN_UP[layer] = str(error)
            except Exception:
                if not capture.fault:
                    raise
                _GIVEN_UP[layer] = capture.fault
            finally:
                arguments.capture, arguments.guard = None, None
                capture.stop()
            capture = _GIVEN_UP[layer]
            before.restore(capture)
        notes.note_unfused(capture)
    return run()


def _capture_for(layer: Any, arguments: Arguments) -> Capture | str:
    """A capture, or else the reason for none."""
    plan = arguments.plan
    tables = [rows for rows in arguments.nodes.values() if isinstance(rows, Tensor)]
    given = [each for each in arguments.given.values() if isinstance(each, Tensor)]
    floats = [each for each in (*tables, *given) if each.is_floating_point() and each.dim()]
    device, edges = plan.target.tensor.device, plan.num_edges
    if cause := cause_not_to_capture(device, (*tables, *given)):
        return cause
    if not (plan.is_built and floats and edges > 1 and plan.target.tensor.dtype is torch.int32):
        return "it has no floats, or too few or too many edges"
    if any(layer.node_dim % rows.dim() for rows in tables):
        return "its nodes are not along the first axis"
    # A checkpoint must see the same steps each time, so there every call is tried alike.
    if layer in _GIVEN_UP and saved_tensor_hooks() is None:
        return _GIVEN_UP[layer]
    dtype, width = floats[0].dtype, max(each.shape[1:].numel() for each in floats)
    cause = (
        cause_not_to_fuse(device, edges, width) if dtype is torch.float32 else f"it is in {dtype}"
    )
    if cause is None and any(is_watched(each) for each in layer.modules() if each is not layer):
        cause = "a module in it has a hook"
    if cause is None:
        return Capture(device)
    if len(tables) == 1 and tables[0].dtype is dtype and arguments.may_be_scaled():
        return ScalingCapture(device, dtype, cause)
    return cause
