"""Whether `W(a[j] - b[i])` may be computed as `(W a)[j] - (W b)[i]`, on the nodes."""

import torch
from torch import Tensor

from gnnreduce._base.plan import Plan

_SAMPLED_EDGES = 512
# Rounding errors grow by the size of the rows over that of their differences.
_MOST_GROWTH = 4


def differences_are_large(plan: Plan, a: Tensor, b: Tensor) -> bool:
    """Whether, in each column, the sources' and the targets' rows are not much larger than their
    differences. Map coordinates are, and would lose their digits.

    A GPU would have to be waited for, so there the answer is no.
    """
    if not (a.is_cpu and plan.num_edges):
        return False
    with torch.no_grad():
        sources, targets = (ids[:: plan.num_edges // _SAMPLED_EDGES + 1] for ids in plan.ends())
        gaps = (a.index_select(0, sources) - b.index_select(0, targets)).abs().mean(0)
        return all(bool((x.abs().mean(0) <= _MOST_GROWTH * gaps).all()) for x in {a, b})
