"""Runs a layer's own methods on edge values that are computed only when they must be."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.torch_private import (
    break_graph,
    is_ordinary,
    is_watched,
    may_leave_inductors_graph,
    owner_of,
    saved_tensor_hooks,
    tensor_tables,
    version_of,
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
from gnnreduce.ops import Graph

# The layers whose code left what can be captured, and how. They are not tried again.
_GIVEN_UP: WeakKeyDictionary[nn.Module, str] = WeakKeyDictionary()
# A tensor that is a plain attribute is copied at each call only if it is as small as a statistic.
_MOST_COPIED = 2**12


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
            before = _State(list(layer.modules()), given, capture.device)
            capture.given.update(map(id, given))
            arguments.capture = capture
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
                arguments.capture = None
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


class _State:
    """What a run that is given up may have changed: attributes, buffers and the random state."""

    def __init__(self, modules: list[nn.Module], given: list[Tensor], device: torch.device) -> None:
        values = [each for module in modules for each in vars(module).values()]
        tables = [*map(vars, modules), *(each for each in values if type(each) is dict)]
        self.tables = [(each, each.copy()) for each in tables]
        self.lists = [(each, each.copy()) for each in values if type(each) is list]
        held = [each for each in values if type(each) is Tensor and is_ordinary(each)]
        copied = [each for each in held if each.numel() <= _MOST_COPIED and each.is_contiguous()]
        copied += (each for module in modules for each in tensor_tables(module)[1].values())
        self.buffers = [
            (each, each.detach().clone())
            for each in copied
            if each is not None and not is_lazy(each)
        ]
        safe = {id(each) for each in copied}
        self.versions = [
            (each, version_of(each))
            for each in (*given, *held)
            if id(each) not in safe and not each.is_inference()
        ]
        self.generators = [torch.default_generator]
        if device.type == "cuda":
            self.generators.append(torch.cuda.default_generators[device.index])
        self.random = [each.get_state() for each in self.generators]

    def restore(self, cause: str) -> None:
        if any(version_of(each) != version for each, version in self.versions):
            raise BadValueError(
                f"a layer must be run again unfused, as {cause}, but it has already changed an "
                "argument or a large attribute in place; expected it to change a copy"
            )
        for table, values in self.tables:
            table.clear()
            table.update(values)
        for items, before in self.lists:
            items[:] = before
        for buffer, kept in self.buffers:
            buffer.data.copy_(kept)
        for generator, state in zip(self.generators, self.random, strict=True):
            generator.set_state(state)
