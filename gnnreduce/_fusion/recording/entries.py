"""Opens a recorder for the outermost call of a model, and closes it around what it must not see."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any, TypeVar, cast
from weakref import ref

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from gnnreduce._base import torch_private as private
from gnnreduce._base.modes import is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._core import gather
from gnnreduce._fusion.recording import contractions, functions, limits, notes
from gnnreduce._fusion.recording.deferred import Deferred, deferred_in, tensors_in, with_plain
from gnnreduce._fusion.recording.direct import QUICKER
from gnnreduce._fusion.recording.formulas import CONTRACTIONS
from gnnreduce._fusion.recording.operators import CURRENT, ELSEWHERE, surroundings
from gnnreduce._fusion.recording.recorder import Recorder, release
from gnnreduce.ops import Graph

F = TypeVar("F", bound=Callable[..., Any])
_IDS = torch.int64, torch.int32
_PLAIN = Tensor, torch.nn.Parameter
_SEEN = functions.GATHERS | functions.REDUCTIONS | functions.ROW_WISE | functions.DIFFERENTIATING
_SEEN |= {functions.SET_DATA, *QUICKER, *CONTRACTIONS}


class _SeeingFunctions(TorchFunctionMode):
    """Looks for the places at which recording starts. Deferred tensors see to the rest."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    @private.never_traced
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_traced = is_dynamo_compiling()
        if not is_traced and types and self.recorder.surroundings[0] is not None:
            types = _types_in_checkpoint(tensors_in(args, (kwargs or {}).values()))
        if is_traced or func not in _SEEN:
            return func(*args, **kwargs) if kwargs else func(*args)
        kwargs, recorder = kwargs or {}, self.recorder
        if func in CONTRACTIONS or recorder.contractions.tensors:
            result = contractions.record(recorder, func, args, kwargs)
            if result is not NotImplemented:
                return result
        if func in functions.DIFFERENTIATING:
            return _differentiate(recorder, func, args, kwargs)
        if func == functions.SET_DATA:  # torch does not ask the new value for an override.
            release(deferred_in(args), "it becomes another tensor's data")
            return func(*with_plain(args))
        if Deferred in types:
            return func(*args, **kwargs)
        if _may_start(recorder, func, args, kwargs) and recorder.is_recording():
            return recorder.start(func, args, kwargs)
        if func in QUICKER and recorder.is_recording():
            result = QUICKER[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return func(*args, **kwargs)


def _types_in_checkpoint(tensors: list[Tensor]) -> list[type]:
    """What was deferred outside becomes plain first, so that both runs record the same steps."""
    for each in tensors:
        if type(each) in (Deferred, contractions.DeferredContraction):
            each.dim()  # See `has_other_hooks`.
    return [*map(type, tensors)]


def _may_start(recorder: Recorder, func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """A quick look, which spares most calls the operators' rules."""
    inputs = recorder.inputs
    is_row_wise = func in functions.ROW_WISE
    if not inputs.edge_counts if is_row_wise else func in QUICKER:
        return False
    tensors = tensors_in(args, kwargs.values())
    if is_row_wise and not inputs.is_large_on_edges(tensors):
        return False
    if (
        not tensors
        or kwargs.get("out") is not None
        or kwargs.get("inplace")
        or any(type(each) not in _PLAIN for each in tensors)
    ):
        return False
    if any(each.is_nested or each.layout != torch.strided for each in tensors):
        return False
    if is_row_wise:
        inputs.layout = inputs.layout_of(tensors[0].shape)
        return True
    ids = max((each.numel() for each in tensors if each.dtype in _IDS), default=0)
    numbers = max((each.numel() for each in tensors if each.is_floating_point()), default=0)
    if not (ids and numbers and tensors[0].is_cpu):
        return bool(ids and numbers)
    if func in functions.REDUCTIONS:
        return numbers >= limits.FEWEST_NUMBERS["cpu"]
    return ids >= limits.FEWEST_IDS or notes.NOTEBOOK.get() is not None


def _differentiate(recorder: Recorder, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A backward pass within the forward one, as for forces."""
    if CURRENT.recorder is recorder:
        recorder.tensors.in_python = recorder.tensors.serial
    release(deferred_in(args, kwargs.values()), functions.why_plain(func), True)
    # The graph that it makes must pass through each tensor by which the user may yet differentiate.
    with private.without_function_overrides():
        flags = recorder.tensors.inactive_taps() if kwargs.get("create_graph") else []
    try:
        for flag in flags:
            flag.is_set = True
        with paused():
            return func(*args, **kwargs)
    finally:
        for flag in flags:
            flag.is_set = False


@contextmanager
def paused() -> Iterator[None]:
    """No recorder sees this code. A model that it calls opens one of its own."""
    recorder, CURRENT.recorder = CURRENT.recorder, None
    modes = private.count_function_modes()
    is_on_top = modes and type(private.function_mode_at(modes - 1)) is _SeeingFunctions
    mode = private.pop_function_mode() if is_on_top else None
    try:
        yield
    finally:
        CURRENT.recorder = recorder
        if mode is not None:
            private.push_function_mode(mode)


def _call_unrecorded(reason: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    recorder = CURRENT.recorder
    if recorder is None or recorder.is_busy or recorder.tensors.in_call:
        return function(*args, **kwargs)
    if recorder.contractions.tensors:
        contractions.release(args, kwargs)
    if recorder.tensors.serial:
        recorder.tensors.in_python = recorder.tensors.serial
        release(deferred_in(args, kwargs.values()), reason)
        args, kwargs = with_plain(args), with_plain(kwargs)
    with paused():
        return function(*args, **kwargs)


@private.never_traced
def _around_function(apply: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An `autograd.Function` gets plain tensors, as it may hand their memory to an extension."""
    if CURRENT.recorder is None:
        return apply(*args, **kwargs)
    return _call_unrecorded("an autograd.Function takes plain tensors", apply, *args, **kwargs)


def _release_for_compiler() -> None:
    """Dynamo cannot trace a deferred tensor."""
    recorder = CURRENT.recorder
    if recorder is not None and not (recorder.is_busy or recorder.tensors.in_call):
        recorder.release_held(ELSEWHERE)


def _own_code(wrapper: F, function: F) -> F:
    wrapper.__code__ = wrapper.__code__.replace()  # Dynamo limits the compilations of each code.
    return cast(F, wraps(function)(wrapper))


def unrecorded(function: F) -> F:
    """For code that has kernels of its own, or that acts otherwise while any mode is open."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or CURRENT.recorder is None:
            return function(*args, **kwargs)
        return _call_unrecorded("the layer takes plain tensors", function, *args, **kwargs)

    return _own_code(cast(F, call), function)


def recorded(function: F) -> F:
    """`function`, with its gathers, its work on the edges and its reductions fused."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or (args and args[0] is CURRENT.small_layer):
            return function(*args, **kwargs)
        return call_recorded(function, args, kwargs)

    return _own_code(cast(F, call), function)


def call_recorded(
    function: Any,
    args: Any,
    kwargs: dict[str, Any],
    sizes_from: Any = None,
    is_script: bool = False,
) -> Any:
    """`sizes_from` holds the call's edge lists and features, if its arguments do not."""
    recorder = CURRENT.recorder
    is_outermost = recorder is None or not recorder.is_recording()
    if is_outermost and (
        private.is_dynamo_watching() or private.forward_mode_level() >= 0 or not is_eager()
    ):
        return function(*args, **kwargs)
    with private.without_function_overrides():
        counts, is_small = _edge_counts(sizes_from or (*args, *kwargs.values()))
    if is_outermost and (is_small or (not counts and CURRENT.small_in == surroundings())):
        if is_small and CURRENT.small_in is None:
            notes.note_too_small(max(counts), 0)
        before, CURRENT.small_in = (CURRENT.small_in, CURRENT.small_layer), surroundings()
        if is_small and args and hasattr(type(args[0]), "propagate"):
            CURRENT.small_layer = args[0]
        try:
            return function(*args, **kwargs)
        finally:
            CURRENT.small_in, CURRENT.small_layer = before
    with _recording() if is_outermost else nullcontext(recorder) as recorder:
        recorder.inputs.note_edges(*counts)
        if is_outermost and args and isinstance(args[0], torch.nn.Module):
            recorder.contractions.model = ref(args[0])
        if is_script:
            return recorder.run_script(function, args, kwargs)
        return function(*args, **kwargs)


@contextmanager
def _recording() -> Iterator[Any]:
    private.intercept_functions(_around_function)
    if private.is_dynamo_loaded():
        private.before_compiled_code(_release_for_compiler)
    hooks, recorder = private.saved_tensor_hooks(), Recorder()
    filtered = None
    if hooks is not None:
        filtered = partial(recorder.pack, paused()(hooks[0]), hooks[1]), lambda box: box[0](box[1])
    with (
        paused(),
        # An optimized script has derivatives of its own, through which nothing can be fused.
        torch.jit.optimized_execution(False),
        nullcontext() if filtered is None else saved_tensors_hooks(*filtered),
    ):
        CURRENT.recorder, recorder.surroundings = recorder, surroundings()
        try:
            with _SeeingFunctions(recorder):
                yield recorder
            recorder.release_held()
        except Exception:
            if hooks is None:  # A checkpoint ends its second run with an error, and keeps nothing.
                recorder.release_held()
            raise
        finally:
            with private.without_function_overrides():
                recorder.tensors.close()


def _edge_counts(values: Iterable[Any]) -> tuple[list[int], bool]:
    """The sizes of the edge lists among a call's arguments, and whether they are all small. To
    look at every torch function would then cost more than could be gained."""
    counts, width, is_on_cpu = [], 1, True
    for value in values:
        if not isinstance(value, (Tensor, Graph, torch.nn.Module)):
            store = getattr(value, "__dict__", {}).get("_store")  # that of PyG's `Data`
            value = store.get("edge_index") if isinstance(store, Mapping) else value
        if isinstance(value, Graph):
            counts.append(value.num_edges)
        elif isinstance(value, Tensor) and value.dim() > 1 and not value.is_nested:
            is_on_cpu = is_on_cpu and value.is_cpu
            if value.dtype in _IDS and value.dim() == 2 == len(value):
                counts.append(value.shape[1])
            elif value.is_floating_point():
                width = max(width, value.numel() // max(*value.shape[:-1], 1))
    return counts, bool(counts) and is_on_cpu and limits.is_small_graph(max(counts), width)


def gather_rows(plan: Plan, x: Tensor, dim: int) -> Tensor:
    """`gather`, at which recording starts."""
    recorder = None if is_compiling() else CURRENT.recorder
    if (
        recorder is None
        or not plan.is_built
        or type(x) not in _PLAIN
        or not recorder.is_recording()
    ):
        return gather(plan, x, dim)
    side = plan.target
    args = side.tensor, None, side.size, side.edges, side.role, x, dim
    if not x.is_floating_point():
        return gather(plan, x, dim)
    return recorder.start(torch.ops.gnnreduce.gather.default, args, {})
