"""A model's input: dense or sparse features, dropout on them, and the first linear map."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnnreduce._core import apply_linear
from gnnreduce.ops import Graph, propagate

# Between a table's one-hot columns (at most 256 each) and PubMed's 500 words, 10% filled.
_MIN_WORDS = 300
_MAX_DENSITY = 0.15
_ROWS_AT_ONCE = 1 << 14


class SparseFeatures(NamedTuple):
    """A feature matrix as a weighted bipartite graph from features to nodes."""

    graph: Graph
    values: Tensor


class Joined(NamedTuple):
    """The data's own features, which may be sparse or on disk, and dense columns after them."""

    own: Tensor | SparseFeatures
    extra: Tensor


Features = Tensor | SparseFeatures | Joined


def is_bag_of_words(x: Tensor) -> bool:
    if x.is_sparse:
        return True
    # The first rows settle it for an embedding, whose other rows may be on disk.
    if x.size(1) < _MIN_WORDS or x[:_ROWS_AT_ONCE].min() < 0:
        return False
    return int(x.count_nonzero()) <= _MAX_DENSITY * x.numel() and bool(x.min() >= 0)


def to_bag_of_words(x: Tensor, device: torch.device) -> SparseFeatures:
    """The nonzero entries, ordered by node and scaled to sum to 1 in each."""
    entries = x.to_sparse().coalesce()
    (node, feature), values = entries.indices(), entries.values().float()
    totals = torch.bincount(node, values.abs(), minlength=x.size(0))
    graph = Graph(torch.stack([feature, node]).to(device), (x.size(1), x.size(0)))
    return SparseFeatures(graph, (values / totals[node].clamp(min=1e-12)).to(device))


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """Dropout that draws 16 random bits per entry on the CPU, where torch draws a double."""
    if not training or p == 0:
        return x
    if x.device.type != "cpu":
        return nn.functional.dropout(x, p)
    dropped = min(round(p * 2**16), 2**16 - 1)
    words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    bits = words.view(torch.int16)[: x.numel()].view(x.shape)
    return x * bits.ge_(dropped - 2**15).to(x.dtype).mul_(2**16 / (2**16 - dropped))


class InputLinear(nn.Module):
    """`x @ weight`, with dropout on the entries of sparse features.

    Dense features are few and each may be decisive, so they are never dropped.
    """

    def __init__(self, features: int, width: int, p: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(features, width)))
        self.p = p

    def forward(self, x: Features, heads: int = 1) -> Tensor:
        """Each of `heads` groups of columns has its own dropout."""
        if not isinstance(x, Joined):
            return self._product(x, self.weight, heads)
        of_own, of_extra = self.weight.tensor_split([-x.extra.size(1)])
        return self._product(x.own, of_own, heads) + self._product(x.extra, of_extra, heads)

    def _product(self, x: Tensor | SparseFeatures, weight: Tensor, heads: int) -> Tensor:
        if not isinstance(x, Tensor):
            if heads == 1:
                values = dropout(x.values, self.p, self.training)
                return propagate(weight, x.graph, edge_weight=values)
            values = dropout(x.values[:, None].expand(-1, heads), self.p, self.training)
            return propagate(weight.unflatten(1, (heads, -1)), x.graph, edge_weight=values).flatten(
                1
            )
        if x.dtype == weight.dtype and x.device == weight.device:
            return apply_linear(x, weight.T)
        # Layer-by-layer evaluation leaves the features as they are stored.
        out = weight.new_empty(len(x), weight.size(1))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            out[rows] = x[rows].to(weight) @ weight
        return out
