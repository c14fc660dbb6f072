"""Each of our operators in standard ATen operators, for programs that must run without gnnreduce.

These write the messages out, and sum in torch's order. Sizes may be symbols or traced tensors, so
nothing here branches on one, and only operators that both ONNX exporters know are used.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._backends.interface import statistics_rows
from gnnreduce._base.modes import needs_standard_operators
from gnnreduce._base.plan import POINTER_ROLES
from gnnreduce._base.reductions import EXTREMES, REDUCTIONS
from gnnreduce._base.tensors import accumulator, pad_like, resized
from gnnreduce._core.primitives.calculus import COMBINES, add

FORMS: dict[str, Callable[..., Any]] = {}  # by operator, with its arguments


def call_operator(name: str, *args: Any) -> Any:
    """`torch.ops.gnnreduce.<name>`, or its standard form where that is needed."""
    if needs_standard_operators() and name in FORMS:
        return FORMS[name](*args)
    return getattr(torch.ops.gnnreduce, name).default(*args)


class _Edges:
    """A plan's arguments. Entries that pointers leave out go to a spare row after the targets'."""

    def __init__(
        self, target: Tensor, source: Tensor | None, targets: Any, sources: Any, role: str
    ) -> None:
        self.targets, self.sources, self.target = targets, sources, target.long()
        self.source = None if source is None else source.long()
        self.has_spare = role in POINTER_ROLES
        if self.has_spare:
            starts = self.target.new_zeros(sources + 1)
            starts = starts.scatter_add(0, self.target, torch.ones_like(self.target))
            rows = starts.cumsum(0)[:-1] - 1
            self.target = torch.where(rows < 0, rows + (targets + 1), rows)

    def at_sources(self, x: Tensor, dim: int) -> Tensor:
        return x if self.source is None else x.index_select(dim, self.source)

    def at_targets(self, x: Tensor, dim: int) -> Tensor:
        return (_with_zero_row(x, dim) if self.has_spare else x).index_select(dim, self.target)

    def reduced(self, values: Tensor, dim: int, how: str = "sum", start: float = 0) -> Tensor:
        index = _along(self.target, values, dim).expand_as(values)
        rows = self.targets + 1 if self.has_spare else self.targets
        out = values.new_full(resized(values.shape, dim, rows), start)
        if how == "sum":
            out = out.scatter_add(dim, index, values)
        else:
            out = out.scatter_reduce(dim, index, values, how)
        return out.narrow(dim, 0, self.targets) if self.has_spare else out

    def mean(self, values: Tensor, dim: int) -> Tensor:
        counts = self.reduced(torch.ones_like(self.target), 0).clamp(min=1)
        total, divisor = self.reduced(values, dim), _along(counts, values, dim).to(values.dtype)
        return total.div(divisor, rounding_mode=None if values.is_floating_point() else "floor")

    def best(self, values: Tensor, dim: int, name: str) -> Tensor:
        """The min or max, with no gradient. An empty row has the far end of the dtype's range."""
        high = inf if values.is_floating_point() else torch.iinfo(values.dtype).max
        low = -inf if values.is_floating_point() else torch.iinfo(values.dtype).min
        return self.reduced(values.detach(), dim, f"a{name}", low if name == "max" else high)

    def winners(self, values: Tensor, dim: int, name: str) -> Tensor:
        """The first edge that has each row's min or max, or else the number of edges."""
        wins = (values == self.at_targets(self.best(values, dim, name), dim)) | (values != values)
        # Counted back from the end, so that the start of the reduction is a constant.
        edges = self.target.shape[0]
        back = _along(torch.arange(edges, device=values.device) - edges, values, dim)
        return self.reduced(back * wins, dim, "amin") + edges

    def softmax(self, scores: Tensor, dim: int, log: bool = False) -> Tensor:
        own = self.at_targets(self.best(scores, dim, "max"), dim)
        # Equal infinities are no gap apart, but a masked score stays masked.
        gaps = torch.where((scores == inf) & (own == inf), torch.zeros_like(own), scores - own)
        gaps = gaps.masked_fill(scores == -inf, -inf)
        total = self.reduced(gaps.exp(), dim)
        total = self.at_targets(total.masked_fill(total == 0, 1), dim)
        return gaps - total.log() if log else gaps.exp() / total

    def messages(self, x: Tensor, weight: Any, attr: Any, dim: int, combine: str) -> Tensor:
        wide = accumulator(x.dtype)
        values = self.at_sources(x, dim).to(wide)
        if attr is not None:
            values = COMBINES[combine](values, pad_like(attr, x).to(wide))
        return values if weight is None else values * pad_like(weight, x).to(wide)


class _Folded:
    """A `Folding` of messages along `dim`."""

    def __init__(self, edges: _Edges, dim: int) -> None:
        self.edges, self.dim = edges, dim

    def fold(self, terms: Tensor, how: str) -> Tensor:
        if how in EXTREMES:
            return self.edges.best(terms, self.dim, how)
        if how == "mean":
            return self.edges.mean(terms, self.dim)
        return self.edges.reduced(terms, self.dim, how, 1 if how == "prod" else 0)

    def spread(self, values: Tensor) -> Tensor:
        return self.edges.at_targets(values, self.dim)


def _along(values: Tensor, like: Tensor, dim: int) -> Tensor:
    return values[(*(None,) * dim, slice(None), *(None,) * (like.dim() - dim - 1))]


def _with_zero_row(x: Tensor, dim: int) -> Tensor:
    return torch.cat([x, x.new_zeros(resized(x.shape, dim, 1))], dim)


def _form(function: Callable[..., Any]) -> None:
    FORMS[function.__name__[1:]] = function


def _form_on_edges(function: Callable[..., Any]) -> None:
    FORMS[function.__name__[1:]] = lambda *args: function(_Edges(*args[:5]), *args[5:])


@_form_on_edges
def _gather(edges: _Edges, x: Tensor, dim: int) -> Tensor:
    return edges.at_targets(x, dim)


@_form_on_edges
def _sum(
    edges: _Edges, x: Tensor, weight: Any, attr: Any, dim: int, combine: str, mean: bool
) -> Tensor:
    values = edges.messages(x, weight, attr, dim, combine)
    return (edges.mean(values, dim) if mean else edges.reduced(values, dim)).to(x.dtype)


@_form_on_edges
def _reduce(edges: _Edges, x: Tensor, weight: Any, attr: Any, *options: Any) -> list[Tensor]:
    dim, combine, reductions, arg_bits = options
    values, results = edges.messages(x, weight, attr, dim, combine), []
    for name in reductions.split(","):
        if name in EXTREMES:
            arg = edges.winners(values, dim, name)
            results.append(_with_zero_row(values, dim).gather(dim, arg).to(x.dtype))
            if edges.source is not None and weight is None and attr is None:
                arg = torch.cat([edges.source, edges.source.new_zeros(1) + edges.sources])[arg]
            if arg_bits:
                results.append(arg.int() if arg_bits == 32 else arg)
        else:
            reduction = REDUCTIONS[name]
            found = reduction.formula(_Folded(edges, dim), values)
            results.append(reduction.finish(*found) if reduction.finish else found.to(x.dtype))
    return results


@_form_on_edges
def _pairwise(edges: _Edges, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
    left, right = edges.at_sources(a, dim), edges.at_targets(b, dim)
    if op != "dot":
        return COMBINES[op](left, right)
    wide, summed = accumulator(a.dtype), tuple(range(dim + 1 + keep, a.dim()))
    products = left.to(wide) * right.to(wide)
    return products.sum(summed) if summed else products


@_form_on_edges
def _softmax(edges: _Edges, x: Tensor, dim: int, log: bool) -> Tensor:
    return edges.softmax(x.to(accumulator(x.dtype)), dim, log).to(x.dtype)


@_form_on_edges
def _attention(edges: _Edges, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    dtype, wide = args[0].dtype, accumulator(args[0].dtype)
    value, query, key, attr, vector = (None if t is None else t.to(wide) for t in args[:5])
    seed, dim, score, factor, dropout, with_sums, with_scores = args[5:]
    assert value is not None and query is not None and key is not None
    values, keys = edges.at_sources(value, dim), add(edges.at_sources(key, dim), attr)
    if score == "dot":
        values, scores = add(values, attr), (edges.at_targets(query, dim) * keys).sum(-1) * factor
    else:
        scores = leaky_relu(edges.at_targets(query, dim) + keys, factor)
        scores = scores if vector is None else (scores * vector.unsqueeze(dim)).sum(-1)
    weights = edges.softmax(scores, dim)
    if seed is not None:
        count, heads = scores.shape[-2:]
        weights = weights * dropout_factors(seed, count, heads, dropout, wide)
    out = edges.reduced(values * weights.unsqueeze(-1), dim)
    # Only our own backward pass reads the statistics.
    kept = statistics_rows(value.shape[-1], with_sums)
    statistics = out.new_zeros([*out.shape[:-2], kept, out.shape[-2]])
    return out.to(dtype), statistics, scores if with_scores else scores.narrow(dim, 0, 0)


def _spared(index: Tensor, size: Any) -> Tensor:
    """`index`, with each id that is out of range naming the row after the last."""
    index = index.long()
    return torch.where((index < 0) | (index >= size), torch.zeros_like(index) + size, index)


@_form
def _scatter_elements(
    x: Tensor, index: Tensor, dim: int, size: Any, unique: bool, checked: bool
) -> Tensor:
    if checked:
        return x.new_zeros(resized(x.shape, dim, size)).scatter_add(dim, index.long(), x)
    out = x.new_zeros(resized(x.shape, dim, size + 1))
    return out.scatter_add(dim, _spared(index, size), x).narrow(dim, 0, size)


@_form_on_edges
def _scatter_to_sources(edges: _Edges, x: Tensor, index: Tensor, dim: int) -> Tensor:
    return FORMS["scatter_elements"](x, index, dim, edges.sources, False, False)


@_form
def _gather_elements(x: Tensor, index: Tensor, dim: int, size: Any, unique: bool) -> Tensor:
    return _with_zero_row(x, dim).gather(dim, _spared(index, size))


@_form
def _in_range(index: Tensor, limit: Any, role: str) -> Tensor:
    return index.long()


@_form
def _zero_if_in_range(index: Tensor, limit: Any, role: str) -> Tensor:
    return index.new_zeros(())


@_form
def _is_isolated(degree: Tensor) -> Tensor:
    return degree == 0


@_form
def _self_loops(target: Tensor, source: Tensor, *sizes: Any) -> tuple[Tensor, ...]:
    kept = (source != target).nonzero().squeeze(1)
    nodes = torch.arange(sizes[2], device=target.device).to(target.dtype)
    return *(torch.cat([end.index_select(0, kept), nodes]) for end in (target, source)), kept


@_form
def _degree_weight(
    target: Tensor, source: Tensor, targets: Any, sources: Any, dtype: torch.dtype
) -> Tensor:
    edges = _Edges(target, source, targets, sources, "edge_index")
    degree = edges.reduced(torch.ones_like(edges.target), 0).to(dtype)
    scale = degree.rsqrt().masked_fill(degree == 0, 0)
    return edges.at_sources(scale, 0) * edges.at_targets(scale, 0)
