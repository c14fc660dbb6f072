"""What the layers that multiply by a normalised adjacency matrix share."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from gnnreduce._base.checks import check_memory
from gnnreduce._base.errors import BadTypeError, BadValueError
from gnnreduce._base.modes import is_differentiated, is_eager
from gnnreduce._base.plan import Plan
from gnnreduce._core import Loops, is_captured, normalised
from gnnreduce.layers._conv.convolution import Convolution
from gnnreduce.layers._edges import Adjacency, InParts, checked_weight, edge_index_of, is_sparse


class Normalised(Convolution):
    """With `cached=True` the first graph is kept in `_cached_edge_index`, in PyG's form."""

    _only_aggregates = True
    _cached_edge_index: Any
    # The cached pair that it was made from, with its plan and weights. Plans are not saved.
    _cached_plan: tuple[Any, Plan, Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_cached_plan", None)
        return state

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._cached_plan = None

    def _plan_as_given(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None
    ) -> tuple[Plan, Tensor | None]:
        """The plan and the weights as they came. A sparse matrix's values are its weights."""
        if isinstance(x, (tuple, list)):
            raise BadValueError(
                f"x is a pair, but {type(self).__name__} does not support bipartite graphs; use "
                "SAGEConv or GraphConv"
            )
        if not isinstance(x, Tensor):
            raise BadTypeError(f"x is a {type(x).__name__}; expected a tensor")
        check_memory("x", x)
        plan, values = self._plan_between(edge_index, (x, None))
        weight = values if is_sparse(edge_index) else edge_weight
        return plan, None if weight is None else checked_weight(weight, plan)

    def _normalised(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None, loop_weight: float = 1.0
    ) -> tuple[Plan, Any]:
        plan, weight = self._plan_as_given(x, edge_index, edge_weight)
        if isinstance(plan, InParts):
            plan.normalise(x, weight, loop_weight if self.add_self_loops else None)
            return plan, None
        if plan.num_sources != plan.num_targets:
            raise BadValueError(
                f"edge_index joins {plan.num_sources} sources to {plan.num_targets} targets; "
                "expected as many of each, to normalise by their degrees"
            )
        loops = None
        if self.add_self_loops and isinstance(edge_index, SparseTensor):
            loops = Loops(loop_weight, False, replaces=True)
            if weight is None and loop_weight != 1:
                weight = torch.ones(plan.num_edges, device=x.device)
        elif self.add_self_loops:
            loops = Loops(loop_weight, weight is not None and is_sparse(edge_index))
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        return normalised(plan, weight, loops, dtype)

    def _plan_and_weights(
        self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None, loop_weight: float = 1.0
    ) -> tuple[Plan, Tensor | None]:
        """The plan and weights to multiply by, as `normalize` and `cached` ask."""
        if not self.normalize:
            return self._plan_as_given(x, edge_index, edge_weight)
        cached = self._cached_edge_index
        if (cached is None and not self.cached) or isinstance(edge_index, InParts):
            return self._normalised(x, edge_index, edge_weight, loop_weight)
        weights: Any = edge_index if is_sparse(edge_index) else edge_weight
        if isinstance(weights, SparseTensor):
            weights = weights.storage.value()
        if isinstance(weights, Tensor) and (weights.requires_grad or is_differentiated(weights)):
            # Weights that are being learned change, whatever the caller has promised.
            self._cached_edge_index = None
            return self._normalised(x, edge_index, edge_weight, loop_weight)
        if cached is not None:
            return self._from_cache(x, cached)
        plan, weight = self._normalised(x, edge_index, edge_weight, loop_weight)
        if torch.compiler.is_compiling():
            self._cached_edge_index = edge_index_of(plan, self._is_reversed), weight
        elif is_eager(weight) and not is_captured(weight):
            with torch.inference_mode(False):
                self._cached_edge_index = edge_index_of(plan, self._is_reversed), weight.clone()
            self._cached_plan = self._cached_edge_index, plan, weight
        return plan, weight

    def _from_cache(self, x: Tensor, cached: Any) -> tuple[Plan, Tensor | None]:
        if not is_eager():
            return self._plan_as_given(x, *cached)
        check_memory("x", x)
        found = self._cached_plan
        if found is not None and found[0] is cached and found[2].device == x.device:
            return found[1], found[2]
        with torch.inference_mode(False):
            moved = [None if part is None else part.detach().to(x.device) for part in cached]
            plan, weight = self._plan_as_given(x, moved[0], moved[1])  # type: ignore[arg-type]
            assert weight is not None
            weight = weight.clone()
        if not is_captured(x):
            self._cached_plan = cached, plan, weight
        return plan, weight
