"""Turns rows of any lengths into a few dense tables, which plain torch can reduce.

Rows whose lengths round up to the same power of two form one bucket, so padding at most doubles the
work, a hub costs what its edges cost, and nothing needs an atomic.
"""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.memo import remember
from gnnreduce._base.plan import BuiltSide
from gnnreduce._base.reductions import EXTREMES
from gnnreduce._base.streams import WARM_UP, refuse_capture

# The most entries that one call of torch.sum adds, since a device may add them one by one.
_BLOCK = 1024


class Bucket(NamedTuple):
    positions: Tensor  # rows × length, in grouped order; padding repeats a row's last position
    is_padding: Tensor
    counts: Tensor


class Buckets(NamedTuple):
    buckets: list[Bucket]
    places: Tensor  # of each row among the buckets' rows, counted from 1; 0 for an empty row


def buckets_of(side: BuiltSide) -> Buckets:
    def build() -> Buckets:
        refuse_capture(side.streams, "grouping edges on the composed backend", WARM_UP)
        return _bucket(side.grouped()[0], side.edges)

    return remember(side.memo, "buckets", build)


def _bucket(indptr: Tensor, edges: int) -> Buckets:
    counts, rows = (indptr[1:] - indptr[:-1]).sort(stable=True)
    lengths = [0, *(2**power for power in range(edges.bit_length() + 1))]
    ends = torch.searchsorted(counts, counts.new_tensor(lengths), right=True).tolist()
    buckets = []
    for length, begin, end in zip(lengths[1:], ends[:-1], ends[1:], strict=True):
        if begin < end:
            ranks = torch.arange(length, device=indptr.device)
            last = counts[begin:end, None] - 1
            positions = indptr[rows[begin:end], None] + torch.minimum(ranks, last)
            buckets.append(Bucket(positions, ranks > last, counts[begin:end]))
    return Buckets(buckets, (rows.argsort() - ends[0] + 1).clamp(min=0))


class PaddedRows:
    """A `Folding` of messages that have a bucket's two axes at `dim`."""

    def __init__(self, bucket: Bucket, dim: int) -> None:
        self.bucket, self.dim, self.axis = bucket, dim, dim + 1

    def fold(self, terms: Tensor, how: str) -> Tensor:
        axis, is_padding = self.axis, trailing(self.bucket.is_padding, terms.dim() - self.dim)
        if how in EXTREMES:
            return terms.amax(axis) if how == "max" else terms.amin(axis)
        if how == "prod":
            return _product(terms.masked_fill(is_padding, 1), axis)
        counts = trailing(self.bucket.counts, terms.dim() - axis)
        terms = terms.masked_fill(is_padding, 0)
        while terms.shape[axis] > _BLOCK:
            terms = terms.unflatten(axis, (terms.shape[axis] // _BLOCK, _BLOCK)).sum(axis + 1)
        rounding = None if terms.is_floating_point() else "floor"
        return (
            terms.sum(axis).div(counts, rounding_mode=rounding)
            if how == "mean"
            else terms.sum(axis)
        )

    def spread(self, values: Tensor) -> Tensor:
        return values.unsqueeze(self.axis)

    def winners(self, messages: Tensor, best: Tensor) -> Tensor:
        """The first position that has each row's `best`."""
        wins = (messages == self.spread(best)) | messages.isnan()
        positions = trailing(self.bucket.positions, messages.dim() - self.dim)
        return torch.where(wins, positions, torch.iinfo(torch.int64).max).amin(self.axis)


def _product(factors: Tensor, axis: int) -> Tensor:
    """Along an axis whose length is a power of two, with no partial product out of range."""
    if not factors.is_floating_point():
        return factors.prod(axis)
    mantissa, exponents = factors.frexp()
    exponent = exponents.sum(axis)
    while mantissa.shape[axis] > 1:
        mantissa, exponents = torch.mul(*mantissa.chunk(2, axis)).frexp()
        exponent += exponents.sum(axis)
    # In three parts, each of whose powers of two is a number.
    most = 1022 if factors.dtype == torch.float64 else 126
    product = mantissa.squeeze(axis)
    for _ in range(3):
        part = exponent.clamp(-most, most)
        product, exponent = product * part.to(product.dtype).exp2(), exponent - part
    return product


def below_peak(scores: Tensor, peaks: Tensor) -> Tensor:
    """score - peak for a softmax: a masked score stays -inf even when the whole row is masked."""
    return (scores - peaks).masked_fill_(scores == peaks, 0).masked_fill_(scores == -inf, -inf)


def trailing(values: Tensor, rank: int) -> Tensor:
    """`values` with axes of size 1 after its own, up to `rank`."""
    return values[(..., *(None,) * (rank - values.dim()))]


def check_rows(dim: int, *expected: tuple[Tensor | None, int]) -> None:
    # On a GPU, an id past the end of a tensor would end the process's use of the device.
    for tensor, rows in expected:
        if tensor is not None and tensor.shape[dim] != rows:
            raise ValueError(f"expected {rows} rows at dim {dim}, got {tuple(tensor.shape)}")
