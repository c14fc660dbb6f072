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
from gnnreduce._base.torch_private import has_hooks, tensor_tables
from gnnreduce._core import gather, index_plan, pointer_plan, segment_sum
from gnnreduce.layers._messages import Messages, with_gradient_of
from gnnreduce.layers._scripting import as_pyg_module_for_script

# PyG's convention: a smaller variance counts as none, which keeps the root's derivative finite.
_LEAST_VARIANCE = 1e-5
_SYNONYMS = {"prod": "mul", "amin": "min", "amax": "max"}


def with_pyg_aggr_names(aggr: Any) -> Any:
    """`aggr`, with the names that our operators take and PyG does not replaced."""
    if type(aggr) in (list, tuple):
        return type(aggr)(map(with_pyg_aggr_names, aggr))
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
    return None if rule is None or has_hooks(module) else rule


def reduction_of(module: Any) -> str | None:
    """The kernels' name for an aggregation that is just one reduction."""
    name = _SINGLE_REDUCTIONS.get(type(module))
    return None if name is None or has_hooks(module) else name


def needs_materialized_messages(module: Any) -> bool:
    """Whether an aggregation may need a row for each message, forward or backward."""
    rule = rule_of(module)
    if rule is MultiAggregation:
        return any(needs_materialized_messages(part) for part in module.aggrs)
    if rule is DegreeScalerAggregation:
        return needs_materialized_messages(module.aggr)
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
        raise BadValueError("aggr is None; pass an aggregation, or override the layer's aggregate")
    messages = messages.materialized()
    dim = messages.dim - messages.x.dim() if dim is None else dim
    size = messages.plan.num_targets
    return module(messages.x, messages.index(), ptr=None, dim_size=size, dim=dim)


class Aggregation(pyg.Aggregation):
    """The base class of the aggregations, which reduce each group of rows to one row.

    Pass an aggregation to a layer as `aggr`, or call it yourself as
    `aggregation(x, index=None, ptr=None, dim_size=None, dim=-2)`:

    - `x` holds the values, usually of shape `(entries, width)`.
    - `index` gives each entry's group, in any order. Or `ptr` gives the boundaries of consecutive
      groups, with the shape `(groups + 1,)`. With neither, there is a single group.
    - `dim_size` is the number of groups. By default, it is the largest id plus one.
    - `dim` is the axis of `x` along which the entries lie.

    The result has the shape `(groups, width)`, unless the class says otherwise. To write your own
    aggregation, subclass this class and call `self.reduce` in `forward`.

    Example:
        >>> class Range(Aggregation):
        ...     def forward(self, x, index=None, ptr=None, dim_size=None, dim=-2):
        ...         groups = index, ptr, dim_size, dim
        ...         return self.reduce(x, *groups, "max") - self.reduce(x, *groups, "min")
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> Range()(x, index).tolist()
        [[0.0], [0.0], [2.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.Aggregation.html
    """

    def __prepare_scriptable__(self) -> Any:
        return as_pyg_module_for_script(self)

    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        """Reduces each group with gnnreduce's kernels.

        Args:
            x: The values, with the entries along `dim`.
            index: The group of each entry, of shape `(entries,)`.
            ptr: The boundaries of consecutive groups, in place of `index`.
            dim_size: The number of groups. By default, it is the largest id plus one.
            dim: The axis to reduce.
            reduce: `"sum"`, `"mean"`, `"min"`, `"max"` or `"mul"`.

        Returns:
            A tensor with one entry for each group along `dim`. An empty group gives 0, or 1 in a
            product.
        """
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
    """The sum of each group, `Σ_j x_j`. An empty group gives 0.

    Call it as `Aggregation` describes.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> SumAggregation()(x, index).tolist()
        [[1.0], [0.0], [6.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.SumAggregation.html
    """

    _reduction = "sum"


class MeanAggregation(_Reduction, pyg.MeanAggregation):
    """The mean of each group of n entries, `Σ_j x_j / n`. An empty group gives 0.

    Call it as `Aggregation` describes.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> MeanAggregation()(x, index).tolist()
        [[1.0], [0.0], [3.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.MeanAggregation.html
    """

    _reduction = "mean"


class MinAggregation(_Reduction, pyg.MinAggregation):
    """The minimum of each group, `min_j x_j`, column by column. An empty group gives 0.

    Call it as `Aggregation` describes. In a tie, the first entry takes the whole gradient, whereas
    PyG splits it.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> MinAggregation()(x, index).tolist()
        [[1.0], [0.0], [2.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.MinAggregation.html
    """

    _reduction = "min"


class MaxAggregation(_Reduction, pyg.MaxAggregation):
    """The maximum of each group, `max_j x_j`, column by column. An empty group gives 0.

    Call it as `Aggregation` describes. In a tie, the first entry takes the whole gradient, whereas
    PyG splits it.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> MaxAggregation()(x, index).tolist()
        [[1.0], [0.0], [4.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.MaxAggregation.html
    """

    _reduction = "max"


class MulAggregation(_Reduction, pyg.MulAggregation):
    """The product of each group, `Π_j x_j`. An empty group gives 1.

    Call it as `Aggregation` describes. Unlike in PyG, the result is right even if a partial product
    overflows, as in `[1e30, 1e30, 0]`.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> MulAggregation()(x, index).tolist()
        [[1.0], [1.0], [8.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.MulAggregation.html
    """

    _reduction = "mul"


class VarAggregation(_Reduction, pyg.VarAggregation):
    """The biased variance of each group, `mean_j (x_j - mean(x))²`. An empty group gives 0.

    Call it as `Aggregation` describes. Unlike in PyG, it stays accurate for values that are far
    from zero.

    Args:
        semi_grad: If True, the variance is taken as `mean(x²) - mean(x)²` for the gradient, and
            only the second term is differentiated.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> VarAggregation()(x, index).tolist()
        [[0.0], [0.0], [1.0]]

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.VarAggregation.html
    """

    _reduction = "var"

    def _finish(self, value: Tensor, messages: Messages) -> Tensor:
        if not self.semi_grad:
            return value
        mean = messages.reduce("mean").to(accumulator(value.dtype))
        return with_gradient_of(value, -mean.square()).to(value.dtype)


class StdAggregation(_Reduction, pyg.StdAggregation):
    """The biased standard deviation of each group, which is the root of `VarAggregation`.

    Call it as `Aggregation` describes. An empty group gives 0, and as in PyG so does a variance of
    up to 1e-5. Unlike in PyG, it stays accurate for values that are far from zero.

    Args:
        semi_grad: As in `VarAggregation`.

    Example:
        >>> StdAggregation()(torch.tensor([[10000.0], [10001.0], [10002.0]]))
        tensor([[0.8165]])

    References:
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.StdAggregation.html
    """

    _reduction = "var"

    def _finish(self, value: Tensor, messages: Messages) -> Tensor:
        variance = VarAggregation._finish(self.var_aggr, value, messages)
        root = variance.clamp(min=_LEAST_VARIANCE).sqrt()
        return root.masked_fill(root <= math.sqrt(_LEAST_VARIANCE), 0)


class SoftmaxAggregation(_Rule, pyg.SoftmaxAggregation):
    """A sum of each group in which the larger values weigh more.

    For each column::

        out = Σ_j softmax_j(t · x_j) · x_j

    This is the mean for t = 0, and approaches the maximum as t grows. An empty group gives 0. Call
    it as `Aggregation` describes.

    Args:
        t: The inverse temperature, or its first value if it is learned.
        learn: Whether to learn `t`.
        semi_grad: If True, the softmax weights count as constants in the gradient. It cannot be
            combined with `learn`.
        channels: The width of `x`, to learn a separate `t` for each column. It needs `learn`.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> SoftmaxAggregation()(x, index).flatten()
        tensor([1.0000, 0.0000, 3.7616])

    References:
        - Paper: Li et al. (2020), https://arxiv.org/abs/2006.07739
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.SoftmaxAggregation.html
    """

    def _apply_to(self, messages: Messages) -> Tensor:
        messages = messages.materialized()
        x = messages.x
        scores = x * self.t if isinstance(self.t, Tensor) or self.t != 1 else x
        share = messages.softmax(scores.detach() if self.semi_grad else scores)
        return segment_sum(messages.plan, x * share, messages.dim)


class PowerMeanAggregation(_Rule, pyg.PowerMeanAggregation):
    """The power mean of each group.

    For each column::

        out = clamp(mean_j clamp(x_j)^p)^(1 / p)

    If `p` is the constant 1, nothing is clamped, and an empty group gives 0. Otherwise an empty
    group gives `clamp_min ** (1 / p)`. Call it as `Aggregation` describes.

    Args:
        p: The exponent, or its first value if it is learned.
        learn: Whether to learn `p`.
        channels: The width of `x`, to learn a separate `p` for each column. It needs `learn`.
        clamp_min: The lower limit of both clamps.
        clamp_max: The upper limit of both clamps.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> PowerMeanAggregation(p=2.0)(x, index).flatten()
        tensor([1.0000, 0.0100, 3.1623])

    References:
        - Paper: Li et al. (2020), https://arxiv.org/abs/2006.07739
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.PowerMeanAggregation.html
    """

    def _apply_to(self, messages: Messages) -> Tensor:
        if not isinstance(self.p, Tensor) and self.p == 1:
            return messages.reduce("mean")
        messages, limits = messages.bare(), (self.min_value, self.max_value)
        powers = messages.x.clamp(*limits).pow(self.p)
        return (
            segment_sum(messages.plan, powers, messages.dim, mean=True)
            .clamp(*limits)
            .pow(1 / self.p)
        )


class AttentionalAggregation(_Rule, pyg.AttentionalAggregation):
    """A weighted sum of each group, with weights that a network computes.

    With j running over the group::

        out = Σ_j softmax_j(gate_nn(x_j)) · nn(x_j)

    An empty group gives 0. Call it as `Aggregation` describes.

    Args:
        gate_nn: The network that scores the entries. It returns one score for each entry, of shape
            `(entries, 1)`, or one for each column of the values.
        nn: The network that computes the values, and so sets the width of the result. By default,
            the values are `x`.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> AttentionalAggregation(torch.nn.Linear(1, 1), torch.nn.Linear(1, 8))(x, index).shape
        torch.Size([3, 8])

    References:
        - Paper: Li et al. (2019), https://arxiv.org/abs/1904.12787
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.AttentionalAggregation.html
    """

    def _apply_to(self, messages: Messages) -> Tensor:
        messages = messages.materialized()

        def apply(network: Any, mlp: Any) -> Tensor:
            if mlp is not None:  # PyG's MLP may normalise each group on its own.
                size = messages.plan.num_targets
                return mlp(messages.x, batch=messages.index(), batch_size=size)
            return messages.x if network is None else network(messages.x)

        share = messages.softmax(apply(self.gate_nn, self.gate_mlp))
        values = apply(self.nn, self.mlp)
        if share.shape == (*values.shape[:-1], 1) and messages.dim < values.dim() - 1:
            return segment_sum(messages.plan, values, messages.dim, share.squeeze(-1))
        return segment_sum(messages.plan, share * values, messages.dim)


class MultiAggregation(_Rule, pyg.MultiAggregation):
    """Several aggregations of the same groups, combined into one result.

    By default, the results are concatenated along the last axis. An empty group gets what each
    aggregation gives it. Sums, means, extremes and the like share one pass over the entries. Call
    it as `Aggregation` describes.

    Args:
        aggrs: A list of aggregations, as names or modules.
        aggrs_kwargs: A list with a dict of arguments for each aggregation.
        mode: How to combine the results. `"cat"` concatenates them, `"proj"` then applies a linear
            layer, and `"attn"` mixes them by attention. `"sum"`, `"mean"`, `"max"`, `"min"`,
            `"logsumexp"`, `"std"` and `"var"` reduce across them.
        mode_kwargs: For `"proj"` and `"attn"`, a dict with `in_channels` and `out_channels`. For
            `"attn"`, it also has `num_heads`.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> MultiAggregation(["min", "max"])(x, index).tolist()
        [[1.0, 1.0], [0.0, 0.0], [2.0, 4.0]]

    References:
        - Paper: Corso et al. (2020), https://arxiv.org/abs/2004.05718
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.MultiAggregation.html
    """

    @wraps(pyg.MultiAggregation.__init__)  # type: ignore[misc]
    def __init__(self, aggrs: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(with_pyg_aggr_names(aggrs), *args, **kwargs)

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
    """An aggregation that is multiplied by functions of each group's size, as in `PNAConv`.

    For a group of d entries, with the averages taken over the training data, the scalers are::

        identity         1
        amplification    log(d + 1) / average(log(d + 1))
        attenuation      average(log(d + 1)) / log(max(d, 1) + 1)
        linear           d / average(d)
        inverse_linear   average(d) / max(d, 1)

    The scaled results are concatenated along the last axis. An empty group stays 0 if `aggr` gives
    it 0. Call it as `Aggregation` describes.

    Args:
        aggr: The aggregation, as a name, a module or a list of them.
        scaler: The name of a scaler, or a list of names.
        deg: The histogram of the in-degrees in the training data, so that `deg[d]` is the number of
            nodes with d incoming edges.
        train_norm: Whether to learn the two averages.
        aggr_kwargs: The arguments of `aggr`, or a list with those of each aggregation.

    Example:
        >>> x, index = torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([0, 2, 2])
        >>> deg = torch.tensor([0, 0, 5])  # The average degree is 2.
        >>> DegreeScalerAggregation("max", ["identity", "linear"], deg)(x, index).tolist()
        [[1.0, 0.5], [0.0, 0.0], [4.0, 4.0]]

    References:
        - Paper: Corso et al. (2020), https://arxiv.org/abs/2004.05718
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.DegreeScalerAggregation.html
    """

    @wraps(pyg.DegreeScalerAggregation.__init__)  # type: ignore[misc]
    def __init__(self, aggr: Any, scaler: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(with_pyg_aggr_names(aggr), scaler, *args, **kwargs)
        # PyG puts `scaler` in a list if `aggr` is a string, whatever `scaler` itself is.
        self.scaler = [scaler] if isinstance(scaler, str) else scaler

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
    """A readout in which an LSTM attends to each group several times.

    It starts from an `out` of zeros, and repeats for each group::

        query = LSTM(out)
        out   = query ‖ Σ_j softmax_j(x_j · query) x_j

    The result has the shape `(groups, 2 * in_channels)`. For an empty group, its second half is 0.
    Call it as `Aggregation` describes.

    Args:
        in_channels: The width of `x`.
        processing_steps: The number of repetitions.
        **kwargs: Arguments of `torch.nn.LSTM`, such as `num_layers`.

    Example:
        >>> x, batch = torch.randn(5, 4), torch.tensor([0, 0, 0, 1, 1])
        >>> Set2Set(4, processing_steps=3)(x, batch).shape
        torch.Size([2, 8])

    References:
        - Paper: Vinyals et al. (2016), https://arxiv.org/abs/1511.06391
        - PyG: https://pytorch-geometric.readthedocs.io/en/latest/generated/torch_geometric.nn.aggr.Set2Set.html
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "lstm":
            # Dynamo refuses so much as to look at an LSTM, so it is given the parts.
            is_plain = type(value) is torch.nn.LSTM
            parts = (tensor_tables(value)[0], value.num_layers, value.dropout) if is_plain else None
            self._lstm_parts = parts

    def _apply_to(self, messages: Messages) -> Tensor:
        messages = messages.materialized()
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
            out = torch.cat([query, segment_sum(plan, x, 0, share)], -1)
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
