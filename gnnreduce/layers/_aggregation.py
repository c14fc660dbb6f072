"""PyG's aggregations, each as a rule on messages that need not be written out."""

import math
from functools import wraps
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import aggr as pyg

from gnnreduce._base import checks
from gnnreduce._base.checks import check_rows
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.reductions import EXTREMES
from gnnreduce._base.tensors import DTYPES, accumulator
from gnnreduce._base.torch_private import is_watched, tensor_tables
from gnnreduce._core import gather, index_plan, pointer_plan, total
from gnnreduce.layers._messages import Messages, with_gradient_of
from gnnreduce.layers._scripting import disguised

# PyG's convention: a smaller variance counts as none, which keeps the root's derivative finite.
_LEAST_VARIANCE = 1e-5
_SYNONYMS = {"prod": "mul", "amin": "min", "amax": "max"}


def in_pygs_words(aggr: Any) -> Any:
    """`aggr`, with the names that our operators take and PyG does not replaced."""
    if type(aggr) in (list, tuple):
        return type(aggr)(map(in_pygs_words, aggr))
    return _SYNONYMS.get(aggr, aggr) if isinstance(aggr, str) else aggr


def grouped(
    x: Tensor, index: Tensor | None, ptr: Tensor | None, dim_size: int | None, dim: int
) -> Messages:
    """The arguments of an aggregation, checked."""
    check_rows("x", x)
    dim = checks.axis(dim, x, "x")
    if index is None and ptr is not None:
        checks.check_index("ptr", ptr, x)
        if ptr.dim() != 1 or ptr.shape[0] == 0:
            raise BadValueError(f"ptr has shape {tuple(ptr.shape)}; expected (groups + 1,)")
        return Messages(pointer_plan(ptr, x.shape[dim]), x, dim)
    return by_index("index", x, index, dim_size, dim)


def by_index(name: str, x: Tensor, index: Any, size: int | None, dim: int) -> Messages:
    checks.check_index(name, index, x)
    if index.dim() != 1 or index.shape[0] != x.shape[dim]:
        raise BadValueError(
            f"{name} has shape {tuple(index.shape)}; expected ({x.shape[dim]},), an id for each "
            "row of x"
        )
    size = None if size is None else checks.size("size", size)
    return Messages(index_plan(index, size, name), x, dim)


def rule_of(module: Any) -> Any:
    """Our class for an aggregation whose meaning is known, so that it need not be called."""
    rule = _RULES.get(type(module))
    return None if rule is None or is_watched(module) else rule


def reduction_of(module: Any) -> str | None:
    """The kernels' name for an aggregation that is just one reduction."""
    name = _SINGLE_REDUCTIONS.get(type(module))
    return None if name is None or is_watched(module) else name


def writes_out(module: Any) -> bool:
    """Whether an aggregation may need a row for each message, forward or backward."""
    rule = rule_of(module)
    if rule is MultiAggregation:
        return any(writes_out(part) for part in module.aggrs)
    if rule is DegreeScalerAggregation:
        return writes_out(module.aggr)
    return rule is None or rule._reduction in (None, "mul")


def keeps_input(module: Any, is_weighted: bool) -> bool:
    """Whether the gradient of an aggregation of unwritten messages may need their rows."""
    rule = rule_of(module)
    if rule is MultiAggregation:
        return is_weighted or any(keeps_input(part, False) for part in module.aggrs)
    if rule is DegreeScalerAggregation:
        return keeps_input(module.aggr, is_weighted)
    if rule is None or rule._reduction is None:
        return rule is PowerMeanAggregation  # The others write the messages out first.
    return rule._reduction not in (("sum", "mean") if is_weighted else ("sum", "mean", *EXTREMES))


def aggregate(module: Any, messages: Messages, dim: int | None = None) -> Tensor:
    """Applies any aggregation. `dim` is how one that has to be called is told the axis."""
    rule = rule_of(module)
    if rule is not None:
        return rule._apply_to(module, messages)
    if module is None:
        raise BadValueError("aggr is None; expected an aggregation, or a layer with `aggregate`")
    messages = messages.written()
    dim = messages.dim - messages.x.dim() if dim is None else dim
    size = messages.plan.num_targets
    return module(messages.x, messages.index(), ptr=None, dim_size=size, dim=dim)


class Aggregation(pyg.Aggregation):
    """The base for an aggregation of your own, whose `self.reduce` runs on our kernels."""

    def __prepare_scriptable__(self) -> Any:
        return disguised(self)

    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        if x.dtype not in DTYPES:  # Complex or boolean.
            return super().reduce(x, index, ptr, dim_size, dim, reduce)
        return grouped(x, index, ptr, dim_size, dim).reduce(checks.reduction(reduce))


class _Rule(Aggregation):
    """An aggregation whose private methods also serve an instance of its PyG namesake.

    So they may use that class's attributes, but none of our methods, through `self`.
    """

    _reduction: ClassVar[str | None] = None  # that `_finish` starts from
    _finish: ClassVar[Any] = None

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        if x.dtype not in DTYPES:
            return super().forward(x, index, ptr, dim_size, dim)
        return self._apply_to(grouped(x, index, ptr, dim_size, dim))

    def _apply_to(self, messages: Messages) -> Tensor:
        raise NotImplementedError


class _Reduction(_Rule):
    def _apply_to(self, messages: Messages) -> Tensor:
        rule = _RULES.get(type(self), type(self))
        return rule._finish(self, messages.reduce(rule._reduction), messages)

    def _finish(self, value: Tensor, messages: Messages) -> Tensor:
        return value


class SumAggregation(_Reduction, pyg.SumAggregation):
    """The sum of each group.

    >>> SumAggregation()(torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])).tolist()
    [[1.0], [0.0], [6.0]]
    """

    _reduction = "sum"


class MeanAggregation(_Reduction, pyg.MeanAggregation):
    """The mean of each group, or 0 for an empty one."""

    _reduction = "mean"


class MinAggregation(_Reduction, pyg.MinAggregation):
    """The least of each group, or 0. The first of a tie takes the whole gradient."""

    _reduction = "min"


class MaxAggregation(_Reduction, pyg.MaxAggregation):
    """The greatest of each group, or 0. The first of a tie takes the whole gradient."""

    _reduction = "max"


class MulAggregation(_Reduction, pyg.MulAggregation):
    """The product of each group, or 1 for an empty one."""

    _reduction = "mul"


class VarAggregation(_Reduction, pyg.VarAggregation):
    """The biased variance of each group, which keeps its precision far from zero."""

    _reduction = "var"

    def _finish(self, value: Tensor, messages: Messages) -> Tensor:
        if not self.semi_grad:
            return value
        mean = messages.reduce("mean").to(accumulator(value.dtype))
        return with_gradient_of(value, -mean.square()).to(value.dtype)


class StdAggregation(_Reduction, pyg.StdAggregation):
    """The biased standard deviation of each group; as in PyG, 0 for a variance up to 1e-5.

    >>> StdAggregation()(torch.tensor([[10000.0], [10001.0], [10002.0]]))
    tensor([[0.8165]])
    """

    _reduction = "var"

    def _finish(self, value: Tensor, messages: Messages) -> Tensor:
        variance = VarAggregation._finish(self.var_aggr, value, messages)
        root = variance.clamp(min=_LEAST_VARIANCE).sqrt()
        return root.masked_fill(root <= math.sqrt(_LEAST_VARIANCE), 0)


class SoftmaxAggregation(_Rule, pyg.SoftmaxAggregation):
    """Σ softmax(t · x) · x over each group, column by column (Li et al., 2020)."""

    def _apply_to(self, messages: Messages) -> Tensor:
        messages = messages.written()
        x = messages.x
        scores = x * self.t if isinstance(self.t, Tensor) or self.t != 1 else x
        share = messages.softmax(scores.detach() if self.semi_grad else scores)
        return total(messages.plan, x * share, messages.dim)


class PowerMeanAggregation(_Rule, pyg.PowerMeanAggregation):
    """mean(x^p)^(1/p) over each group, clamped before each power unless p is a constant 1."""

    def _apply_to(self, messages: Messages) -> Tensor:
        if not isinstance(self.p, Tensor) and self.p == 1:
            return messages.reduce("mean")
        messages, limits = messages.bare(), (self.min_value, self.max_value)
        powers = messages.x.clamp(*limits).pow(self.p)
        return total(messages.plan, powers, messages.dim, mean=True).clamp(*limits).pow(1 / self.p)


class AttentionalAggregation(_Rule, pyg.AttentionalAggregation):
    """Σ softmax(gate_nn(x)) · nn(x) over each group (Li et al., 2016)."""

    def _apply_to(self, messages: Messages) -> Tensor:
        messages = messages.written()

        def through(network: Any, mlp: Any) -> Tensor:
            if mlp is not None:  # PyG's MLP may normalise each group on its own.
                size = messages.plan.num_targets
                return mlp(messages.x, batch=messages.index(), batch_size=size)
            return messages.x if network is None else network(messages.x)

        share = messages.softmax(through(self.gate_nn, self.gate_mlp))
        values = through(self.nn, self.mlp)
        if share.shape == (*values.shape[:-1], 1) and messages.dim < values.dim() - 1:
            return total(messages.plan, values, messages.dim, share.squeeze(-1))
        return total(messages.plan, share * values, messages.dim)


class MultiAggregation(_Rule, pyg.MultiAggregation):
    """Several aggregations, combined by `mode`. The plain reductions share one pass."""

    @wraps(pyg.MultiAggregation.__init__)  # type: ignore[misc]
    def __init__(self, aggrs: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(in_pygs_words(aggrs), *args, **kwargs)

    def _apply_to(self, messages: Messages) -> Tensor:
        rules = [rule_of(module) for module in self.aggrs]
        wanted = [None if rule is None else rule._reduction for rule in rules]
        names = list(dict.fromkeys(name for name in wanted if name is not None))
        values = messages.reduce_all(names)
        return self.combine(
            [
                aggregate(module, messages)
                if name is None
                else rule._finish(module, values[names.index(name)], messages)
                for module, rule, name in zip(self.aggrs, rules, wanted, strict=True)
            ]
        )


class DegreeScalerAggregation(_Rule, pyg.DegreeScalerAggregation):
    """An aggregation times functions of the group's size, side by side (Corso et al., 2020)."""

    @wraps(pyg.DegreeScalerAggregation.__init__)  # type: ignore[misc]
    def __init__(self, aggr: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(in_pygs_words(aggr), *args, **kwargs)

    def _apply_to(self, messages: Messages) -> Tensor:
        out = aggregate(self.aggr, messages)
        dtype = torch.promote_types(out.dtype, self.avg_deg_log.dtype)
        parts = [
            out if factor is None else (out * factor).to(dtype)
            for factor in degree_factors(self, messages.sizes(out).to(accumulator(out.dtype)))
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def degree_factors(module: Any, degree: Tensor) -> list[Tensor | None]:
    """The factor of each of a `DegreeScalerAggregation`'s scalers; None stands for 1."""
    factors: list[Tensor | None] = []
    for name in [module.scaler] if isinstance(module.scaler, str) else module.scaler:
        checks.check_choice("scaler", name, _SCALERS)
        if name == "identity":
            factors.append(None)
        elif name == "amplification":
            factors.append(degree.log1p() / module.avg_deg_log)
        elif name == "attenuation":
            factors.append(module.avg_deg_log / degree.clamp(min=1).log1p())
        elif name == "linear":
            factors.append(degree / module.avg_deg_lin)
        else:
            factors.append(module.avg_deg_lin / degree.clamp(min=1))
    return factors


_SCALERS = ("identity", "amplification", "attenuation", "linear", "inverse_linear")


class Set2Set(_Rule, pyg.Set2Set):
    """A readout in which an LSTM attends to each group several times (Vinyals et al., 2016)."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "lstm":
            # Dynamo refuses so much as to look at an LSTM, so it is given the parts.
            is_plain = type(value) is torch.nn.LSTM
            parts = (tensor_tables(value)[0], value.num_layers, value.dropout) if is_plain else None
            self._lstm_parts = parts

    def _apply_to(self, messages: Messages) -> Tensor:
        messages = messages.written()
        plan, x = messages.plan, messages.x
        if x.dim() != 2 or messages.dim != 0 or x.shape[1] != self.in_channels:
            raise BadValueError(
                f"x has shape {tuple(x.shape)}; expected (entries, {self.in_channels}), with the "
                "entries at dim 0"
            )
        out, state = x.new_zeros(plan.num_targets, self.out_channels), None
        for _ in range(self.processing_steps):
            query, state = _lstm_step(self, out, state)
            share = messages.softmax((x * gather(plan, query)).sum(-1))
            out = torch.cat([query, total(plan, x, 0, share)], -1)
        return out


def _lstm_step(readout: Any, x: Tensor, state: Any) -> tuple[Tensor, Any]:
    parts = getattr(readout, "_lstm_parts", None) if torch.compiler.is_compiling() else None
    if parts is None:
        out, state = readout.lstm(x.unsqueeze(0), state)
        return out.squeeze(0), state
    weights, layers, dropout = parts
    zeros, states = x.new_zeros(x.shape[0], readout.in_channels), []
    for depth in range(layers):
        hidden, cell = (zeros, zeros) if state is None else state[depth]
        if depth:
            x = torch.nn.functional.dropout(x, dropout, readout.training)
        gates = sum(
            torch.nn.functional.linear(
                value, weights[f"weight_{kind}_l{depth}"], weights.get(f"bias_{kind}_l{depth}")
            )
            for kind, value in (("ih", x), ("hh", hidden))
        )
        write, keep, new, read = gates.chunk(4, -1)  # type: ignore[union-attr]
        cell = keep.sigmoid() * cell + write.sigmoid() * new.tanh()
        x = read.sigmoid() * cell.tanh()
        states.append((x, cell))
    return x, states


AGGREGATIONS = (
    SumAggregation,
    MeanAggregation,
    MinAggregation,
    MaxAggregation,
    MulAggregation,
    VarAggregation,
    StdAggregation,
    SoftmaxAggregation,
    PowerMeanAggregation,
    AttentionalAggregation,
    MultiAggregation,
    DegreeScalerAggregation,
    Set2Set,
)
_RULES: dict[type, Any] = {
    known: ours for ours in AGGREGATIONS for known in (ours, getattr(pyg, ours.__name__))
}
_SINGLE_REDUCTIONS: dict[type, str] = {
    known: ours._reduction for known, ours in _RULES.items() if ours._finish is _Reduction._finish
}
