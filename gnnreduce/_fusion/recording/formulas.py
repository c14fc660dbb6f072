"""Reads a call of `einsum`, `tensordot`, a sum, a product or a permutation as a `Formula`."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import isfinite, prod
from typing import Any

import torch
from torch import Tensor

from gnnreduce._fusion.engines.contractions import Formula, Labels
from gnnreduce._fusion.recording.functions import spellings
from gnnreduce._fusion.recording.rows import require
from gnnreduce._fusion.recording.strides import dense_strides, miniature

_EQUATION = re.compile(r"[a-zA-Z.,]+(->[a-zA-Z.]*)?")


def _from_last(dims: int) -> Labels:
    return tuple(range(-dims, 0))


def _einsum(equation: str, *operands: Tensor) -> Formula:
    def labels_of(text: str, dims: int) -> Labels:
        before, dots, after = text.partition("...")
        return *before, *_from_last(dims if dots else 0), *after

    equation = equation.replace(" ", "")
    require(_EQUATION.fullmatch(equation), "of its equation")
    given, arrow, output = equation.partition("->")
    pairs = zip(given.split(","), operands, strict=True)
    inputs = [labels_of(text, each.dim() - len(text) + 3) for text, each in pairs]
    if not arrow:
        counts = Counter(filter(str.isalpha, given))
        output = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    dots = max(sum(type(label) is int for label in each) for each in inputs)
    return Formula([(1.0, dict(enumerate(inputs)))], labels_of(output, dots))


def _tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: None = None) -> Formula:
    require(out is None, "it writes its result")
    left, right = [*range(a.dim())], [*range(a.dim(), a.dim() + b.dim())]
    pairs = (range(-dims, 0), range(dims)) if type(dims) is int else dims
    for mine, theirs in zip(*pairs, strict=True):
        require(a.shape[mine] == b.shape[theirs], "its shapes do not fit")
        right[theirs] = left[mine]
    output = tuple(label for label in left + right if (label in left) != (label in right))
    return Formula([(1.0, {0: tuple(left), 1: tuple(right)})], output)


def _sum(a: Tensor, b: Tensor, sign: float) -> Formula:
    require(a.shape == b.shape, "it broadcasts")
    labels = _from_last(a.dim())
    return Formula([(1.0, {0: labels}), (sign, {1: labels})], labels)


def _product(a: Tensor, b: Any) -> Formula:
    labels = _from_last(a.dim())
    if isinstance(b, Tensor):
        output = _from_last(max(a.dim(), b.dim()))
        return Formula([(1.0, {0: labels, 1: _from_last(b.dim())})], output)
    require(type(b) in (int, float) and isfinite(b), "of its factor")
    return Formula([(float(b), {0: labels})], labels)


def _quotient(a: Tensor, b: Any) -> Formula:
    require(type(b) in (int, float) and b, "of its divisor")
    return _product(a, 1 / b)


def permutation(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Formula:
    """Each dim of a blank tensor has a size of its own, which shows where it went."""
    labels = tuple(range(2, 2 + args[0].dim()))
    moved = func(torch.empty(labels, device="meta"), *args[1:], **kwargs)
    return Formula([(1.0, {0: labels})], tuple(moved.shape))


def strides_of(func: Any, args: Any, kwargs: Any, shape: Sequence[int]) -> tuple[int, ...]:
    """Those of torch's result, from a call in miniature, which also checks the arguments."""
    small, planner = [*map(miniature, args)], torch.backends.opt_einsum
    if func is torch.einsum and len(args) > 3 and planner.enabled and planner.is_available():
        # The order of the products depends on the real sizes.
        pairs = planner.get_opt_einsum().contract_path(*args, optimize=planner.strategy)[0]
        path = [at for pair in pairs for at in pair]
        return dense_strides(shape, torch.ops.aten.einsum(args[0], small[1:], path=path))
    return dense_strides(shape, func(*small, **kwargs))


def sizes_of(formula: Formula, operands: Sequence[Tensor]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for _, factors in formula.products:
        for at, labels in factors.items():
            require(len(set(labels)) == len(labels), "it takes a diagonal")
            for label, size in zip(labels, operands[at].shape, strict=True):
                require(size == 1 or sizes.get(label, 1) in (1, size), "its shapes do not fit")
                sizes[label] = max(size, sizes.get(label, 1))
    return sizes


def least_work(formula: Formula, sizes: dict[Hashable, int]) -> int:
    """Whatever the order, each factor is multiplied by at least one other. A third factor also
    makes torch write an intermediate, which takes at least as long again."""
    factors = formula.products[0][1]

    def with_cheapest(at: int) -> int:
        others = (labels for other, labels in factors.items() if other != at)
        return min((prod(sizes[x] for x in {*factors[at], *each}) for each in others), default=0)

    return max(map(with_cheapest, factors)) * (1 + (len(factors) > 2))


CONTRACTIONS = frozenset((torch.einsum, torch.tensordot))
PERMUTATIONS = frozenset(spellings("permute transpose movedim swapaxes contiguous"))
RESHAPES = frozenset(spellings("view reshape flatten squeeze unsqueeze"))
READERS: dict[Any, Callable[..., Formula]] = {
    torch.einsum: _einsum,
    torch.tensordot: _tensordot,
    **dict.fromkeys(spellings("add"), lambda a, b: _sum(a, b, 1.0)),
    **dict.fromkeys(spellings("sub"), lambda a, b: _sum(a, b, -1.0)),
    **dict.fromkeys(spellings("neg"), lambda a: _product(a, -1)),
    **dict.fromkeys(spellings("mul"), _product),
    **dict.fromkeys(spellings("div"), _quotient),
}
