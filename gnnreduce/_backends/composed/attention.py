"""Attention for the composed backend, with every edge's score and message written out."""

from math import inf

import torch
from torch import Tensor

from gnnreduce._backends.composed.rows import below_peak, check_rows
from gnnreduce._backends.dropout import dropout_factors
from gnnreduce._backends.interface import AttentionOperands, Backend, statistics_rows
from gnnreduce._base.plan import Plan
from gnnreduce._base.tensors import accumulator


class EdgeAttention:
    """The operands at each edge, in the accumulator's dtype, and the scores they give."""

    def __init__(self, backend: Backend, plan: Plan, operands: AttentionOperands) -> None:
        value, query, key, attr, vector, seed, score, factor, dropout = operands
        assert plan.source is not None
        sources, edges = plan.num_sources, plan.num_edges
        check_rows(0, (value, sources), (query, plan.num_targets), (key, sources), (attr, edges))
        self.backend, self.plan, self.operands = backend, plan, operands
        self.wide = wide = accumulator(value.dtype)
        self.values = value.index_select(0, plan.source.tensor).to(wide)
        self.queries = self._at_edges(query)
        self.keys = key.index_select(0, plan.source.tensor).to(wide)
        if score != "dot":
            self.keys += self.queries
        if attr is not None:
            self.keys += attr
        if score == "dot":
            if attr is not None:
                self.values += attr
            self.scores = (self.queries * self.keys).sum(-1) * factor
        else:
            self.gains = torch.full_like(self.keys, factor).masked_fill_(self.keys > 0, 1)
            self.scores = self.activated = self.keys * self.gains
            if vector is not None:
                self.scores = (self.activated * vector).sum(-1)
        self.kept: Tensor | int = 1
        if seed is not None:
            self.kept = dropout_factors(seed.reshape(()), edges, value.shape[1], dropout, wide)

    def forward(self, with_scores: bool, with_sums: bool) -> tuple[Tensor, Tensor, Tensor]:
        targets = self.plan.by_target()
        peaks, totals = self._reduce(targets, self.scores, "logsumexp")
        assert totals is not None
        statistics = torch.stack([peaks, totals.masked_fill_(peaks == -inf, 0)], 1)
        weights = self._shares(statistics) * self.kept
        out = self._reduce(targets, self.values * weights[..., None])[0]
        scores = self.scores if with_scores else self.scores[:0].clone()
        unused = statistics_rows(self.values.shape[2], with_sums) - 2
        statistics = torch.nn.functional.pad(statistics, (0, 0, 0, unused))
        return out.to(self.operands.value.dtype), statistics, scores

    def backward(
        self, statistics: Tensor, grad: Tensor, grad_scores: Tensor | None, with_attr: bool
    ) -> list[Tensor | None]:
        value, _, _, attr, vector, _, score, factor, _ = self.operands
        targets, sources = self.plan.by_target(), self.plan.by_source()
        check_rows(0, (statistics, targets.num_targets), (grad, targets.num_targets))
        grads, shares = self._at_edges(grad), self._shares(statistics)
        weights = shares * self.kept
        slopes = weights * (grads * self.values).sum(-1)
        slopes -= shares * self._at_edges(self._reduce(targets, slopes)[0])
        if grad_scores is not None:
            slopes += grad_scores
        of_values, of_vector = grads * weights[..., None], None
        if score == "dot":
            slopes = slopes[..., None] * factor
            of_queries, of_keys = slopes * self.keys, slopes * self.queries
            of_attr = of_keys + of_values
        else:
            if vector is not None:
                of_vector = (slopes[..., None] * self.activated).sum(0)
                slopes = slopes[..., None] * vector
            of_queries = of_keys = of_attr = slopes * self.gains
        end = self.wide if score == "additive" else value.dtype
        return [
            self._reduce(sources, of_values)[0].to(value.dtype),
            self._reduce(targets, of_queries)[0].to(end),
            self._reduce(sources, of_keys)[0].to(end),
            of_attr.to(end) if with_attr and attr is not None else None,
            of_vector,
        ]

    def _at_edges(self, at_targets: Tensor) -> Tensor:
        return at_targets.index_select(0, self.plan.target.tensor).to(self.wide)

    def _reduce(self, by: Plan, terms: Tensor, name: str = "sum") -> tuple[Tensor, Tensor | None]:
        return self.backend.aggregate(by, terms, None, None, 0, (name,), "add", None)[0]

    def _shares(self, statistics: Tensor) -> Tensor:
        peaks, totals = self._at_edges(statistics).unbind(1)
        return below_peak(self.scores, peaks).exp_().div_(totals).masked_fill_(totals == 0, 0)
