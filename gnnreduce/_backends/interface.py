"""What a backend provides. None of it is differentiable, and all of it trusts its plan.

Tensors keep their own shapes. `dim` (never negative) is the axis of rows or edges; the axes before
it are the batch and are the same in every operand, and the axes after it are the width.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.plan import Plan
from gnnreduce._base.streams import Streams, is_capturing

PAIR_OPS = ("add", "sub", "mul", "div", "dot", "softmax", "log_softmax")
SCORES = ("additive", "mixed", "dot")


def statistics_rows(width: int, with_sums: bool) -> int:
    """How many numbers attention keeps for each target and head of this width."""
    return 3 + width if with_sums else 2


def equals_copies(tensor: Tensor, copies: Sequence[Tensor]) -> bool:
    """Whether a vector, or each row of a matrix, equals its copy. A GPU is waited for, once."""
    rows = torch.stack(tuple(copies))
    wide = torch.promote_types(tensor.dtype, rows.dtype)
    return torch.equal(torch.atleast_2d(tensor).to(wide), rows.to(wide))


class Bounds(NamedTuple):
    """The extremes of some ids; with no ids, `low` is above `high`."""

    low: int
    high: int
    is_sorted: bool
    longest: int | None = None  # a bound on the edges of one row, from a backend that uses it


# 1-D ids or pointers, the tensor for their copy, and the rows of their side, if that is known.
Copying = tuple[Tensor, Tensor, int | None]


class AttentionOperands(NamedTuple):
    """The operands of attention, with no batch. An edge's score for one head is, by `score`:

    - additive: leaky_relu(query + key + attr), where each is (rows, heads);
    - mixed: vector · leaky_relu(query + key + attr), where each is (rows, heads, width);
    - dot: factor * query · (key + attr), with those shapes; attr is added to the value too.

    `vector`, and the additive query, key and attr, have the accumulator's dtype, and the rest
    that of `value`. There is at least one head and one column.
    """

    value: Tensor  # (sources, heads, width)
    query: Tensor  # at the targets
    key: Tensor  # at the sources
    attr: Tensor | None  # at the edges
    vector: Tensor | None  # (heads, width), for a mixed score
    seed: Tensor | None  # one int64 on the device, for `dropout_factors`; None for no dropout
    score: str
    factor: float  # the leaky ReLU's negative slope, or the dot product's scale
    dropout: float


class Backward(NamedTuple):
    """The first two results of attention, and the gradients of its first and third."""

    out: Tensor
    statistics: Tensor
    grad: Tensor
    grad_scores: Tensor | None
    with_attr: bool


class Search(NamedTuple):
    """For each row of y, the `most` nearest rows of x in its cloud, within a squared `limit`.

    Both are contiguous, not empty, and float32 or float64, and no squared distance overflows.
    """

    x: Tensor
    y: Tensor
    ptr_x: Tensor  # int64, on the CPU
    ptr_y: Tensor  # likewise, and as many
    most: int
    limit: float
    own: Tensor | None  # for each row of y, a row of x that the search passes over
    own_first: bool  # whether that row then leads the result, besides the `most`
    query_row: int  # the row of the result that has y's ids

    @property
    def is_one_set(self) -> bool:
        return self.x is self.y and torch.equal(self.ptr_x, self.ptr_y)


class Backend(ABC):
    """The kernels for one kind of device."""

    name: str
    has_streams = False  # on every device that it serves
    # Where generated kernels can run: from a `TritonKernel`, the function that launches it.
    load_triton: Callable[[Any], Callable[..., None]] | None = None

    def streams(self, tensor: Tensor) -> Streams | None:
        """The streams of a tensor's device, if it has any."""
        return None

    @abstractmethod
    def scan(self, ids: Tensor, copy: Tensor | None) -> Bounds:
        """The bounds of 1-D int32 or int64 `ids`, which are also cast into a contiguous `copy`."""

    def survey(self, ends: Sequence[Copying], is_pointer: bool) -> tuple[list[Bounds], int | None]:
        """`scan` of one index or of both ends of some edges, and any count of their self-loops."""
        return [self.scan(ids, copy) for ids, copy, _ in ends], None

    def confirm_unchanged(self, tensor: Tensor, copies: Sequence[Tensor], role: str) -> bool:
        """Whether what was derived from the copies of a vector, or of a matrix's rows, may be used.

        A backend may say yes at once, if its device then compares them and stops at a difference.
        """
        return not is_capturing(self.streams(tensor)) and equals_copies(tensor, copies)

    @abstractmethod
    def group(self, ids: Tensor, size: int, is_sorted: bool) -> tuple[Tensor, Tensor | None]:
        """The int64 row pointers of `ids`, and unless sorted their stable order in their dtype."""

    @abstractmethod
    def expand(self, indptr: Tensor, out: Tensor) -> None:
        """Writes the row of each edge into `out`, or -1 for an edge in no row."""

    @abstractmethod
    def aggregate(
        self,
        plan: Plan,
        x: Tensor,
        weight: Tensor | None,
        attr: Tensor | None,
        dim: int,
        reductions: Sequence[str],
        combine: str,
        arg_dtype: torch.dtype | None,
    ) -> list[tuple[Tensor, Tensor | None]]:
        """Reduces `weight * combine(x[source], attr)` over each target's edges, in one pass.

        `weight` has an edge axis at `dim` and then any leading part of x's width axes. `attr` has
        all of them or none. Each reduction gives a pair:

        - sum, mean, mul: the value and None. An empty row gives 0, or 1 for mul.
        - min, max: the value and, with an `arg_dtype`, the winner (see `labels_sources`). An empty
          row gives 0 and the number of sources or edges.
        - var: the mean and the biased variance, in the accumulator's dtype; 0 for an empty row.
        - logsumexp: the peak and the sum of exp(message - peak), in the accumulator's dtype; -inf
          and 0 for an empty row.
        """

    @abstractmethod
    def gather(self, x: Tensor, ids: Tensor, dim: int) -> Tensor:
        """The rows `ids` of x, of any dtype; zeros where an id is -1."""

    @abstractmethod
    def pairwise(self, plan: Plan, a: Tensor, b: Tensor, dim: int, op: str, keep: int) -> Tensor:
        """`op(a[source], b[target])` for each edge, in the caller's order.

        A dot product keeps the first `keep` width axes and has the accumulator's dtype.
        """

    @abstractmethod
    def softmax(self, plan: Plan, x: Tensor, dim: int, log: bool) -> Tensor:
        """The softmax of per-edge `x` over each target's edges, or its logarithm."""

    @abstractmethod
    def scatter_elements(
        self, x: Tensor, index: Tensor, dim: int, size: int, unique: bool
    ) -> Tensor:
        """Sums x into `size` rows by an index of x's shape, passing over ids out of range.

        `unique` promises that no two elements meet.
        """

    def scatter_to_sources(self, plan: Plan, x: Tensor, index: Tensor, dim: int) -> Tensor:
        """`scatter_elements` into the plan's sources, by ids that its edges can carry.

        Row r of x is of target r % targets, and each id in range is a source of that target. Only
        a plan without sources takes more rows than targets.
        """
        return self.scatter_elements(x, index, dim, plan.num_sources, False)

    @abstractmethod
    def gather_elements(self, x: Tensor, index: Tensor, dim: int) -> Tensor:
        """As `torch.gather`, but 0 for an id out of range."""

    @abstractmethod
    def search(self, job: Search) -> Tensor:
        """The 2 × pairs of ids, sorted by y's, then by distance, and then by x's."""

    def search_images(self, job: Search, atoms: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """`search` where x holds periodic images, with an atom and a float32 or float64 shift each.

        The pairs name the atoms. Each has its image's shift, less that of the query's `own` image.
        """
        assert job.own is not None
        pairs = self.search(job)
        queries, images = pairs[job.query_row], pairs[1 - job.query_row]
        between = shifts[images].sub_(shifts[job.own][queries])
        images.copy_(atoms[images])
        return pairs, between

    def triplets(
        self, edge_index: Tensor, nodes: int, shifts: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`gnnreduce.triplets` of contiguous int64 edges."""
        source, target = edge_index
        indptr, order = self.group(target, nodes, False)
        assert order is not None
        first = indptr[source]
        counts = indptr[source + 1] - first
        outgoing = torch.repeat_interleave(counts)
        places = (first + counts - counts.cumsum(0)).index_select(0, outgoing)
        places += torch.arange(len(places), device=places.device)
        is_back = source[order].index_select(0, places) == target.index_select(0, outgoing)
        if shifts is not None:
            back = is_back.nonzero()[:, 0]
            is_back[back] = (shifts[order[places[back]]] == -shifts[outgoing[back]]).all(1)
        kept = is_back.logical_not_().nonzero()[:, 0]
        return order.index_select(0, places.index_select(0, kept)), outgoing.index_select(0, kept)
