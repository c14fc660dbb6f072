"""The features of the edges, as a convolution takes them and as statistics for each node."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gnnreduce.ops import scatter
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._settings import TrainingError

_MOST_TYPES = 64


@dataclass(frozen=True)
class EdgeEncoder:
    """What was found of the training data's `edge_attr` and `edge_type`. It uses no label."""

    # The width of `edge_attr`, the values of `edge_type` that get a 0/1 column after it, and
    # whether `edge_weight` is a last column.
    columns: int
    types: list[int]
    has_weight: bool
    directed: bool
    # In an undirected graph, the column that says which way each edge was written.
    direction: int | None
    # The columns that hold more than 0 and 1.
    is_number: Tensor
    # The means and the deviations, of the columns and of the nodes' statistics.
    edge_scale: Tensor
    node_scale: Tensor

    @classmethod
    def fit(cls, examples: Examples, with_weights: bool) -> "EdgeEncoder":
        attr, kinds, types = examples.edge_attr, examples.edge_type, []
        if kinds is not None:
            values, counts = kinds.unique(return_counts=True)
            types = sorted(
                values[counts.argsort(descending=True, stable=True)][:_MOST_TYPES].tolist()
            )
        direction = None if examples.directed else examples.direction_column
        unscaled = torch.tensor([[0.0], [1.0]])
        found = cls(
            0 if attr is None else attr.size(1),
            types,
            with_weights and weights_differ(examples),
            examples.directed,
            direction,
            *(unscaled,) * 3,
        )
        raw = found._raw(examples)
        is_number = ((raw != 0) & (raw != 1)).any(dim=0)
        # A 0/1 column stays as it is, so that its sum is a count.
        scale = torch.where(is_number, _scale_of(raw), unscaled)
        found = replace(found, is_number=is_number, edge_scale=scale)
        return replace(found, node_scale=_scale_of(found._statistics(examples)))

    @property
    def edge_width(self) -> int:
        return self.columns + len(self.types) + self.has_weight

    @property
    def node_width(self) -> int:
        return self.node_scale.size(1)

    def _raw(self, examples: Examples) -> Tensor:
        parts = []
        if self.columns:
            attr = examples.edge_attr
            if attr is None and not examples.edge_index.size(1):
                attr = torch.empty(0, self.columns)
            if attr is None or attr.size(1) != self.columns:
                raise TrainingError(
                    f"the model was trained on {self.columns:,} edge features, but the data's "
                    f"edge_attr has {0 if attr is None else attr.size(1):,}"
                )
            parts.append(attr)
        if self.types:
            if examples.edge_type is None and examples.edge_index.size(1):
                raise TrainingError("the model was trained with edge_type, but the data has none")
            kinds = torch.empty(0) if examples.edge_type is None else examples.edge_type
            parts.append((kinds[:, None] == torch.tensor(self.types)).float())
        if self.has_weight:
            if not _has_weights(examples) and examples.edge_index.size(1):
                raise TrainingError(
                    "the model was trained with edge weights, but the data lacks a finite one for "
                    "each edge"
                )
            weight = torch.empty(0) if examples.edge_weight is None else examples.edge_weight
            parts.append(weight.float().view(-1, 1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def for_edges(self, examples: Examples) -> Tensor:
        """A row for each edge. `asinh` keeps a few huge amounts from drowning the others."""
        values = _standardized(self._raw(examples), self.edge_scale)
        return torch.where(self.is_number, values.asinh(), values)

    def for_nodes(self, examples: Examples) -> Tensor:
        """A row for each node: what a group-by of its edges gives, sent and received apart."""
        return _standardized(self._statistics(examples), self.node_scale).asinh_()

    def _statistics(self, examples: Examples) -> Tensor:
        values, (source, target), nodes = (
            self.for_edges(examples),
            examples.edge_index,
            examples.nodes,
        )
        numbers, flags = values[:, self.is_number], values[:, ~self.is_number]

        def of_groups(group: Tensor, groups: int) -> Tensor:
            def reduced(columns: Tensor, reduce: str) -> Tensor:
                return scatter(columns, group, 0, dim_size=groups, reduce=reduce)

            sizes = group.bincount(minlength=groups)[:, None].float()
            counts, mean = reduced(flags, "sum"), reduced(numbers, "mean")
            spread = (reduced(numbers.square(), "mean") - mean.square()).clamp(min=0).sqrt()
            ends = reduced(numbers, "min"), reduced(numbers, "max")
            shares = counts / sizes.clamp(min=1)
            return torch.cat([sizes.log1p(), counts.log1p(), shares, mean, spread, *ends], dim=1)

        if self.directed:
            return torch.cat([of_groups(target, nodes), of_groups(source, nodes)], dim=1)
        if self.direction is None:
            return of_groups(target, nodes)
        is_as_written = self._raw(examples)[:, self.direction] > 0
        return of_groups(2 * target + is_as_written, 2 * nodes).view(nodes, -1)


def has_edge_features(examples: Examples, with_weights: bool) -> bool:
    """Whether anything tells two edges apart."""
    if _differ(examples.edge_attr) or _differ(examples.edge_type):
        return True
    return with_weights and weights_differ(examples)


def weights_differ(examples: Examples) -> bool:
    return _has_weights(examples) and _differ(examples.edge_weight)


def _has_weights(examples: Examples) -> bool:
    weight, shape = examples.edge_weight, examples.edge_index.shape[1:]
    return weight is not None and weight.shape == shape and bool(weight.float().isfinite().all())


def _differ(values: Tensor | None) -> bool:
    return values is not None and bool((values != values[:1]).any())


def _scale_of(values: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(values.double(), dim=0, correction=0)
    # The deviation of a constant column is rounding at most.
    return torch.stack([mean, torch.where(deviation > 1e-6 * mean.abs(), deviation, 1)]).float()


def _standardized(values: Tensor, scale: Tensor) -> Tensor:
    return (values - scale[0]).div_(scale[1])
