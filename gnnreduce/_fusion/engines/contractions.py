"""Computes a chain of contractions through the non-zero terms of its constants.

The chain is multiplied out into a sum of products. The dims of the result that no constant has are
the *points*, such as nodes × channels. At each point the result is one sparse polynomial in the
other operands, so none of the chain's intermediates is made.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, count, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnreduce._fusion.engines.polynomials import evaluate, matrix_product
from gnnreduce._fusion.graph.polynomials import Polynomial

Labels = tuple[Hashable, ...]  # one for each dim, as in an equation of `einsum`
MOST_TERMS = 2**16
# Nanoseconds on one core: for a multiply-add in torch's BLAS, a factor of a term in our kernel, a
# number that is written and read again, a term that is listed, and the Python of one chain.
_BLAS, _FACTOR, _NUMBER, _LISTING, _CALL = 0.03, 0.02, 0.7, 300, 150_000
_POINTS_A_TASK = 64


class Constant(NamedTuple):
    """A mostly zero tensor, by the flat positions and the float64 values of its other elements."""

    shape: tuple[int, ...]
    positions: bytes
    values: bytes


class Formula(NamedTuple):
    """A sum of products. Each has a number, and the labels of some operands by their places."""

    products: Sequence[tuple[float, dict[int, Labels]]]
    output: Labels


class Link:
    """One tensor of a chain: an operand, or what `replay` gives for the `operands`.

    Attributes:
        formula: What `replay` computes, unless it reshapes.
        work: A low estimate of the multiply-adds that torch would take.
        has_constant: Whether it, or any link before it, is a `Constant`.
        tensor: Its numbers, once they are known.
    """

    def __init__(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: torch.dtype,
        operands: Sequence[Link] = (),
    ) -> None:
        self.shape, self.strides, self.dtype = tuple(shape), tuple(strides), dtype
        self.operands = operands
        self.has_constant: bool = any(each.has_constant for each in operands)
        self.formula: Formula | None = None
        self.constant: Constant | None = None
        self.replay: Callable[..., Tensor] | None = None  # A constant needs none.
        self.tensor: Tensor | None = None
        self.is_view, self.work = False, 0

    def chain(self) -> Iterator[Link]:
        yield self
        for each in self.operands:
            yield from each.chain()

    def computed(self) -> Tensor:
        """Later links then take it as an operand, and so pass their gradients through it."""
        if self.tensor is None:
            plan = _Plan(self) if self.formula and self.has_constant and not self.is_view else None
            if plan is not None and plan.is_quicker():
                self.tensor = self._laid_out(plan.run())
            elif self.replay is None:
                self.tensor = self._laid_out(self._dense())
            else:
                out = self.replay(*(each.computed() for each in self.operands))
                # The copy of an expanded operand can give it other strides than the user has seen.
                is_right = self.is_view or out.stride() == self.strides
                self.tensor = out if is_right else self._laid_out(out)
            self.operands, self.formula = (), None
        return self.tensor

    def _laid_out(self, values: Tensor) -> Tensor:
        return values.new_empty_strided(self.shape, self.strides, dtype=self.dtype).copy_(values)

    def _dense(self) -> Tensor:
        assert self.constant is not None
        out = np.zeros(self.shape)
        out.put(*_entries(self.constant))
        return torch.from_numpy(out)


class _Factor(NamedTuple):
    """A link, or a pair of factors that are summed over the labels that they share."""

    source: Any
    labels: Labels  # of its dims that are longer than 1


class _Term(NamedTuple):
    """Its `factors` are the number of a table and the labels of that table's rows."""

    scale: float
    constant: Constant | None
    labels: Labels  # the constant's
    unrolled: Labels  # the others, which take every value
    factors: tuple[tuple[int, Labels], ...]


class _Plan:
    def __init__(self, root: Link) -> None:
        self.root, self.sizes, self.fresh = root, dict[Hashable, int](), count(len(root.shape))
        self.cost = self.eager_cost = 0.0
        self.seen: set[Link] = set()
        self.output = self._factor(root, tuple(range(len(root.shape)))).labels
        products = self._multiplied_out(root, tuple(range(len(root.shape))))
        constants = [_largest_constant(factors) for _, factors in products]
        sparse = {label for each in constants if each for label in each.labels}
        self.points = tuple(label for label in self.output if label not in sparse)
        self.results = tuple(label for label in self.output if label in sparse)
        self.tables: dict[Any, tuple[int, _Factor]] = {}
        self.terms = tuple(
            self._term(*each, c) for each, c in zip(products, constants, strict=True)
        )

    def _size(self, labels: Labels) -> int:
        return prod(self.sizes[label] for label in labels)

    def _factor(self, link: Link, labels: Labels) -> _Factor:
        sizes = {label: size for label, size in zip(labels, link.shape, strict=True) if size > 1}
        self.sizes |= sizes
        return _Factor(link, tuple(sizes))

    def _multiplied_out(self, link: Link, labels: Labels) -> list[tuple[float, list[_Factor]]]:
        if link.formula is None:
            return [(1.0, [self._factor(link, labels)])]
        if link not in self.seen and not link.is_view:
            self.eager_cost += _BLAS * link.work + _NUMBER * prod(link.shape)
            self.seen.add(link)
        found = []
        for scale, operands in link.formula.products:
            names = {own: next(self.fresh) for each in operands.values() for own in each}
            names |= zip(link.formula.output, labels, strict=True)  # type: ignore[arg-type]
            sums = (
                self._multiplied_out(link.operands[at], tuple(names[own] for own in each))
                for at, each in operands.items()
            )
            for choice in product(*sums):
                factors = [factor for _, part in choice for factor in part]
                found.append((scale * prod(number for number, _ in choice), factors))
        return found

    def _term(self, scale: float, factors: list[_Factor], constant: _Factor | None) -> _Term:
        known = constant.labels if constant else ()
        dense = self._paired([each for each in factors if each is not constant], known)
        listed = []
        for each in dense:
            rows = self._rows(each)
            key = each.source, tuple(None if label in rows else label for label in each.labels)
            listed.append((self.tables.setdefault(key, (len(self.tables), each))[0], rows))
        others = dict.fromkeys(label for _, rows in listed for label in rows if label not in known)
        return _Term(scale, constant and constant.source.constant, known, (*others,), (*listed,))

    def _paired(self, factors: list[_Factor], known: Labels) -> list[_Factor]:
        """Takes matrix products first, such as that of a one-hot code and a weight."""
        for a, b in combinations(factors, 2):
            rest = [each for each in factors if each is not a and each is not b]
            shared = set(a.labels) & set(b.labels)
            needed = {*self.output, *known, *(label for each in rest for label in each.labels)}
            if shared and not shared & needed:
                # The larger one's own dims are the kernel's vectors.
                pair = tuple(sorted((a, b), key=lambda each: self._size(each.labels)))
                labels = tuple(x for each in pair for x in each.labels if x not in shared)
                self.cost += self._size(labels) * (_NUMBER + _FACTOR * self._size((*shared,)))
                return self._paired([*rest, _Factor(pair, labels)], known)
        return factors

    def _rows(self, factor: _Factor) -> Labels:
        return tuple(label for label in factor.labels if label not in self.points)

    def is_quicker(self) -> bool:
        """It counts on no cache, so the first call takes the same way as the later ones, and an
        operand that is mostly zero but never the same does not lose."""
        if not (any(each.constant for each in self.terms) and self.tables):
            return False
        terms = sum(
            self._size(each.unrolled) * (len(each.constant.values) // 8 if each.constant else 1)
            for each in self.terms
        )
        degree = max(len(each.factors) for each in self.terms)
        rows = sum(self._size(self._rows(factor)) for _, factor in self.tables.values())
        # A gradient has a term for each factor, where torch's takes two products for one.
        each_point = _FACTOR * terms * degree * max(degree / 2, 1)
        each_point += 2 * _NUMBER * (rows + self._size(self.results))
        points = max(self._size(self.points), _POINTS_A_TASK)
        cost = self.cost + _CALL + _LISTING * terms + points * each_point
        return terms <= MOST_TERMS and is_worthwhile(cost, self.eager_cost)

    def run(self) -> Tensor:
        factors = [factor for _, factor in self.tables.values()]
        used = {*self.results, *(x for term in self.terms for x in term.labels + term.unrolled)}
        inputs = tuple(self._size(self._rows(each)) for each in factors)
        sizes = tuple(pair for pair in self.sizes.items() if pair[0] in used)
        polynomial = _polynomial(self.terms, self.results, sizes, inputs)
        (out,) = evaluate(
            polynomial, [self._matrix(f, self._rows(f), self.points) for f in factors]
        )
        return self._arranged(out, self.results + self.points, self.output).view(self.root.shape)

    def _arranged(self, tensor: Tensor, labels: Labels, wanted: Labels) -> Tensor:
        tensor = tensor.reshape([self.sizes[label] for label in labels])
        return tensor.permute([labels.index(label) for label in wanted])

    def _matrix(self, factor: _Factor, rows: Labels, columns: Labels) -> Tensor:
        """A copy of our own, which is repeated along the columns that the factor does not have."""
        source, labels = factor
        if isinstance(source, Link):
            tensor = source.computed()
        else:
            a, b = source
            shared = tuple(label for label in a.labels if label in b.labels)
            left, right = (tuple(x for x in each.labels if x not in shared) for each in source)
            tensor = matrix_product(self._matrix(a, left, shared), self._matrix(b, shared, right))
        if missing := tuple(label for label in columns if label not in labels):
            ones = tensor.new_ones(self._size(missing), 1)
            tensor, labels = matrix_product(ones, tensor.reshape(1, -1).clone()), missing + labels
        tensor = self._arranged(tensor, labels, rows + columns)
        return tensor.clone(memory_format=torch.contiguous_format).view(self._size(rows), -1)


def is_worthwhile(cost: float, eager_cost: float) -> bool:
    return cost < eager_cost


def _largest_constant(factors: Sequence[_Factor]) -> _Factor | None:
    constants = (each for each in factors if each.source.constant)
    return max(constants, key=lambda each: prod(each.source.shape), default=None)


def _entries(constant: Constant) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(constant.positions, np.int64), np.frombuffer(constant.values, np.float64)


@lru_cache(maxsize=64)
def _polynomial(
    terms: Sequence[_Term], results: Labels, label_sizes: Any, inputs: Sequence[int]
) -> Polynomial:
    sizes, firsts = dict(label_sizes), np.cumsum([1, *inputs])
    degree, parts = max(len(term.factors) for term in terms), []

    def flat(labels: Labels, indices: dict[Hashable, np.ndarray]) -> Any:
        return np.ravel_multi_index([indices[x] for x in labels], shape_of(labels)) if labels else 0

    def shape_of(labels: Labels) -> list[int]:
        return [sizes[label] for label in labels]

    for term in terms:
        positions, values = _entries(term.constant) if term.constant else (np.zeros(1, int), [1.0])
        labels, copies = term.labels + term.unrolled, prod(shape_of(term.unrolled))
        positions = (positions[:, None] * copies + np.arange(copies)).ravel()
        indices = dict(
            zip(labels, np.unravel_index(positions, [*shape_of(labels), 1]), strict=False)
        )
        variables = np.zeros((len(positions), degree), np.int64)
        for at, (table, rows) in enumerate(term.factors):
            variables[:, at] = firsts[table] + flat(rows, indices)
        targets = np.broadcast_to(flat(results, indices), len(positions))
        parts.append((targets, term.scale * np.repeat(values, copies), variables))
    lists = (np.concatenate(each) for each in zip(*parts, strict=True))
    return Polynomial(inputs, [prod(shape_of(results))], *lists)
