"""Defers a chain of contractions of real tensors, while it has or may meet a mostly zero constant.

Whatever else is done to a tensor of the chain makes all of them plain, the oldest first. So one
that the user still holds is a tensor of its own to autograd, and a view shares its base's memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any
from weakref import WeakValueDictionary, ref

import numpy as np
import torch
from torch import Tensor

from gnnreduce._base import torch_private as private
from gnnreduce._base.extension import are_readable
from gnnreduce._fusion.engines.contractions import MOST_TERMS, Constant, Link
from gnnreduce._fusion.recording import formulas, limits
from gnnreduce._fusion.recording.deferred import RELEASING, map_leaves, tensors_in
from gnnreduce._fusion.recording.functions import QUERY, kind_of
from gnnreduce._fusion.recording.rows import UnfusedError, require
from gnnreduce._fusion.recording.strides import dense_strides
from gnnreduce._fusion.recording.taps import with_history_of

_PLAIN = Tensor, torch.nn.Parameter
# These bound the time to multiply a chain out.
_MOST_LINKS, _MOST_PRODUCTS = 96, 16
# A result that is this many times its operands repays their copies, even if it meets no constant.
_LEAST_GROWTH = 4
# Looking for an operand's zeros, or copying it, is cheap beside using each element this often.
_FEWEST_USES = 16
_MOST_FILLED = 1 / 4
# A tensor that the model does not store may be new at each call. Its first step alone must then
# take several times as long as listing its terms, however few they are.
_WORK_A_TERM, _FEWEST_TERMS = 2**16, 2**10
_SAMPLE = np.arange(128) * 0.618034 % 1  # These fractions keep step with no dim.


class Pending:
    """A recorder's deferred contractions, and the operands that they have read. It refers to them
    weakly, since autograd's graph may hold the recorder."""

    def __init__(self) -> None:
        self.tensors: list[ref[DeferredContraction]] = []
        self.copies: WeakValueDictionary[int, _Copy] = WeakValueDictionary()
        self.model: Callable[[], Any] = type(None)  # that of the outermost call

    @cached_property
    def stored(self) -> set[int]:
        """The ids of the model's own tensors that may be constants, or of their bases."""
        found, model = set(), self.model()
        for module in () if model is None else model.modules():
            for table in *private.tensor_tables(module), vars(module):
                own = (each for _, each in table.items() if type(each) in _PLAIN)
                found |= {id(private.owner_of(each)) for each in own if _may_be_constant(each)}
        return found


class _Copy(Link):
    def __init__(self, original: Tensor, history: Any) -> None:
        copy = original.clone()
        super().__init__(copy.shape, copy.stride(), copy.dtype)
        self.tensor, self.original, self.history = copy, ref(original), history


class DeferredContraction(Tensor):
    """It has a shape and a dtype, but no memory."""

    deferred_link: Link
    deferred_recorder: Any
    deferred_tracks_grad: bool
    deferred_in_cpp = False  # whether an operator has had it from TorchScript or the like

    def as_subclass(self, cls: Any) -> Any:
        """torch's own asks for no override."""
        return self.__torch_function__(Tensor.as_subclass, (), (self, cls))

    @classmethod
    @private.never_traced
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kind_of(func) == QUERY and args and type(first := args[0]) is cls:
            if first.deferred_recorder.has_other_hooks():
                _release_in_checkpoint(first)
            elif first.deferred_link.tensor is None:
                with private.without_subclasses():
                    return func(*args, **kwargs)
        own = _deferred_in(args, kwargs)
        result = record(own[0].deferred_recorder, func, args, kwargs) if own else NotImplemented
        if result is NotImplemented:
            args, kwargs = map_leaves(_numbers, (args, kwargs))
            return func(*args, **kwargs)
        return result

    @classmethod
    @private.never_traced
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        for each in _deferred_in(args, kwargs or {}):
            each.deferred_in_cpp = True
            make_plain(each.deferred_recorder, keeps_objects=True)
        args, kwargs = map_leaves(_numbers, (args, kwargs or {}))
        return func(*args, **kwargs)


class _Blank(torch.autograd.Function):
    """A deferred tensor's own history. Only what C++ code computes from it takes this way."""

    @staticmethod
    def forward(ctx: Any, link: Link, *operands: Tensor) -> Tensor:
        ctx.link, ctx.operands = link, operands
        made = private.wrapper_tensor(
            DeferredContraction, link.shape, link.strides, 0, dtype=link.dtype, device="cpu"
        )
        private.forbid_data_pointer(made)
        return made

    @staticmethod
    @private.never_traced
    def backward(ctx: Any, grad: Any) -> Any:
        options: Any = {"retain_graph": True, "create_graph": torch.is_grad_enabled()}
        return None, *torch.autograd.grad(ctx.link.tensor, ctx.operands, grad, **options)


_blank = private.eager_apply(_Blank)


def _deferred_in(args: Any, kwargs: dict[str, Any]) -> list[DeferredContraction]:
    return [t for t in tensors_in(args, kwargs.values()) if type(t) is DeferredContraction]


def _numbers(value: Any) -> Any:
    return value.deferred_link.tensor if type(value) is DeferredContraction else value


def record(recorder: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The deferred result, or else NotImplemented, once the arguments have been made plain."""
    pending = recorder.contractions
    may_start = func in formulas.CONTRACTIONS and (pending.tensors or _may_pay(recorder, args))
    if may_start or _deferred_in(args, kwargs):
        with RELEASING, private.without_function_overrides():
            try:
                return _extend(recorder, func, args, kwargs)
            except (UnfusedError, TypeError, AttributeError, LookupError, ValueError, RuntimeError):
                pass  # torch accepts or refuses these arguments.
        release(args, kwargs)
    return NotImplemented


def _may_pay(recorder: Any, args: Any) -> bool:
    """A quick look, which spares most calls the reading of their equations."""
    with private.without_function_overrides():
        operands = [each for each in args if type(each) in _PLAIN and not each.is_nested]
        sizes = [size for each in operands for size in each.shape]
        letters = args[0].partition("-")[0].replace(",", "") if type(args[0]) is str else ""
        if len(letters) == len(sizes) and letters.isalpha():
            sizes = [*dict(sorted(zip(letters, sizes, strict=True))).values()]
        if prod(sizes) < _least_work(recorder) or not all(each.is_cpu for each in operands):
            return False
        is_long = prod(sizes) >= _WORK_A_TERM * _FEWEST_TERMS
        return bool(recorder.contractions.stored) or (
            is_long and any(map(_may_be_constant, operands))
        )


def _least_work(recorder: Any) -> int:
    """Recording a chain takes about a millisecond, so its first step has to promise more.
    That is little to a call that has edges to record."""
    return limits.FEWEST_NUMBERS["cpu"] * (1 if recorder.tensors.serial else 4)


def release(args: Any, kwargs: dict[str, Any]) -> None:
    for recorder in {each.deferred_recorder for each in _deferred_in(args, kwargs)}:
        make_plain(recorder)


def _release_in_checkpoint(tensor: DeferredContraction) -> None:
    """A checkpoint holds its arguments in C++, and so has deferred ones in its second run too."""
    make_plain(tensor.deferred_recorder)
    if type(tensor) is DeferredContraction:
        real = tensor.deferred_link.computed()
        _swap(tensor, with_history_of(real, real))


def make_plain(recorder: Any, keeps_objects: bool = False) -> None:
    """With `keeps_objects` it only computes them, as an operator may be writing to one."""
    pending = recorder.contractions
    if not pending.tensors:
        return
    with RELEASING, recorder.above_autograd(True):
        held = [each for reference in pending.tensors if (each := reference()) is not None]
        for each in held:
            with torch.set_grad_enabled(each.deferred_tracks_grad):
                each.deferred_link.computed()
        pending.copies.clear()
        if not keeps_objects:
            pending.tensors = []
            for each in held:
                _replace(each)


def _replace(tensor: DeferredContraction) -> None:
    link, is_in_cpp = tensor.deferred_link, tensor.deferred_in_cpp
    plain = with_history_of(tensor, link.computed()) if is_in_cpp else link.computed()
    if _swap(tensor, plain) and not is_in_cpp:
        link.tensor = tensor


def _swap(tensor: DeferredContraction, plain: Tensor) -> bool:
    if not private.swap_contents(tensor, plain):
        return False
    for name in [name for name in vars(tensor) if name.startswith("deferred_")]:
        vars(plain)[name] = vars(tensor).pop(name)
    return True


def _extend(recorder: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
    operands, tracks_grad = [t for t in args if isinstance(t, Tensor)], torch.is_grad_enabled()
    require(len(tensors_in(args, kwargs.values())) == len(operands), "of its arguments")
    dtype, own = operands[0].dtype, _deferred_in(operands, {})
    real = [each for each in operands if type(each) is not DeferredContraction]
    require(dtype in (torch.float32, torch.float64) and are_readable(tuple(real)), "of its tensors")
    require(all(t.dtype is dtype and t.is_cpu and t.numel() for t in operands), "of its tensors")
    for each in own:
        require(each.deferred_link.tensor is None, "it has been computed")
        require(each.deferred_recorder is recorder, "it is from another call")
        require(each.deferred_tracks_grad == tracks_grad, "autograd has been switched")
    require(recorder.is_recording() and not torch.is_autocast_enabled("cpu"), "of its surroundings")
    require(limits.has_cpu_engine(operands[0].device), "it has no kernel")
    if func in formulas.READERS:
        link = _computing(recorder, func, args, kwargs, operands)
    else:
        require(func in formulas.RESHAPES or func in formulas.PERMUTATIONS, "it has no formula")
        (tensor,) = own
        blank = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device="meta")
        if (like := func(blank, *args[1:], **kwargs)) is blank:
            return tensor
        require(like.dtype is dtype, "it changes the dtype")
        link = Link(like.shape, like.stride(), dtype, [tensor.deferred_link])
        link.is_view = True
        if func in formulas.PERMUTATIONS:
            link.formula = formulas.permutation(func, args, kwargs)
    chain = list(link.chain())
    require(len(chain) <= _MOST_LINKS and _products(link) <= _MOST_PRODUCTS, "its chain is long")
    # The lists among the arguments are copied too.
    template = map_leaves(lambda each: Tensor if isinstance(each, Tensor) else each, (args, kwargs))
    link.replay = partial(_replay, func, *template)
    read = dict.fromkeys(each.tensor for each in chain if each.tensor is not None)
    made = _blank(link, *(each for each in read if each.requires_grad))
    made.deferred_link, made.deferred_recorder = link, recorder
    made.deferred_tracks_grad = tracks_grad
    recorder.contractions.tensors.append(ref(made))
    return made


def _replay(func: Any, args: Any, kwargs: dict[str, Any], *operands: Tensor) -> Tensor:
    given = iter(operands)
    return func(*(next(given) if each is Tensor else each for each in args), **kwargs)


def _products(link: Link) -> int:
    if link.formula is None:
        return 1
    counts = [_products(each) for each in link.operands]
    return sum(prod(counts[at] for at in factors) for _, factors in link.formula.products)


def _computing(recorder: Any, func: Any, args: Any, kwargs: Any, operands: Sequence[Any]) -> Link:
    pending, formula = recorder.contractions, formulas.READERS[func](*args, **kwargs)
    sizes = formulas.sizes_of(formula, operands)
    shape, work = [sizes[label] for label in formula.output], formulas.least_work(formula, sizes)
    is_first, fewest = not pending.tensors, _least_work(recorder)
    require(not is_first or work >= fewest, "it is small")
    links = [
        getattr(each, "deferred_link", None) or _constant(pending, each, work) for each in operands
    ]
    copied = sum(t.numel() for t, each in zip(operands, links, strict=True) if each is None)
    grows = prod(shape) > (_LEAST_GROWTH if is_first else 1) * copied
    if any(each.has_constant for each in links if each):
        is_heavy = work > _FEWEST_USES * (copied + prod(shape))
        require(not is_first or grows or is_heavy, "its time goes into reading its operands")
    else:
        is_outer = fewest <= prod(shape) == prod(sizes.values())
        require(grows and func in formulas.CONTRACTIONS, "it has no constant")
        require(not is_first or (is_outer and pending.stored), "it will meet no constant")
    inputs = [each or _copy(pending, tensor) for tensor, each in zip(operands, links, strict=True)]
    link = Link(shape, formulas.strides_of(func, args, kwargs, shape), operands[0].dtype, inputs)
    link.formula, link.work = formula, work
    link.is_view = func is torch.einsum and len(operands) == 1 and len(shape) == len(sizes)
    return link


def _may_be_constant(tensor: Tensor) -> bool:
    """A mostly zero matrix is rather data, such as a one-hot code or the edges of a graph."""
    return tensor.dim() > 2 and not tensor.requires_grad and tensor.is_floating_point()


def _constant(pending: Pending, tensor: Tensor, work: int) -> Link | None:
    count = tensor.numel()
    if not _may_be_constant(tensor) or work < _FEWEST_USES * count:
        return None
    most = min(_MOST_FILLED * count, MOST_TERMS)
    if id(private.owner_of(tensor)) not in pending.stored:
        if work < _WORK_A_TERM * _FEWEST_TERMS:
            return None
        most = min(most, work // _WORK_A_TERM)
    sample = tensor.take(torch.from_numpy((_SAMPLE * count).astype(np.int64)))
    if int(sample.count_nonzero()) > 2 + 1.5 * len(_SAMPLE) * most / count:
        return None
    positions = np.flatnonzero(tensor.bool().numpy()).astype(np.int64)
    if len(positions) > most:
        return None
    values = tensor.take(torch.from_numpy(positions)).double().numpy()
    link = Link(tensor.shape, dense_strides(tensor.shape, tensor), tensor.dtype)
    link.constant = Constant(link.shape, positions.tobytes(), values.tobytes())
    link.has_constant = True
    return link


def _copy(pending: Pending, tensor: Tensor) -> Link:
    """A tensor that is read again unchanged is the same variable, so that like terms merge."""
    history = tensor.dtype, tensor.requires_grad and torch.is_grad_enabled(), tensor.grad_fn
    link = pending.copies.get(id(tensor))
    is_same = link is not None and link.original() is tensor and link.history == history
    if link is None or not (is_same and torch.equal(link.computed(), tensor)):
        link = pending.copies[id(tensor)] = _Copy(tensor, history)
    return link
