"""Takes the jobs that the CPU engine takes, and packs each into the fields of a CUDA kernel."""

from array import array
from collections.abc import Sequence
from functools import lru_cache, partialmethod
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends.attention import FORWARD
from gnnreduce._backends.cuda.launch import (
    ELEMENTS,
    PACKET_BYTES,
    WARP_BITS,
    Launcher,
    Rows,
    Walker,
    lane_bits_for,
    longest_from,
    slots_for,
)
from gnnreduce._backends.cuda.source import Variant
from gnnreduce._backends.folding import Ids, Matrix, Output
from gnnreduce._backends.interface import SCORES, Bounds
from gnnreduce._backends.packing import PAIR_OP_CODES
from gnnreduce._base.reductions import EXTREMES, REDUCTIONS

# More reductions than this would not fit in registers, and take another pass.
_MOST_OUTPUTS = 4
# A scan's warps each take this many ids, until there are enough warps to fill a GPU.
_SCAN_IDS, _MOST_SCAN_WARPS = 64, 8192
_FINDINGS = 4  # words for each end, as in csrc/cuda/index.cuh
_SIGN, _WORD = 2**63, 2**64
# What csrc/cuda/unchanged.cuh calls a tensor in its message. Any other is "an index".
_ROLE_CODES = {"edge_index": 1, "edge_type": 2, "edge_weight": 3, "indptr": 4, "offsets": 4}
_NO_PAIR = (0,) * 6


@lru_cache(maxsize=1024)
def _aggregate_kernel(
    dtype: int,
    width: int,
    heads: int,
    address: int,
    stride: int,
    attr_width: int,
    wide: bool,
    is_weighted: bool,
    kinds: tuple[int, ...],
) -> Walker:
    """`kinds` has each reduction's code, followed by whether it has a second result."""
    element, codes, names = ELEMENTS[dtype], kinds[::2], list(REDUCTIONS)
    columns = element.columns(width // heads)
    aligned, lane_bits = (
        element.is_aligned(columns, (address, 0, stride)),
        lane_bits_for(width // columns),
    )
    args = sum(
        extra and names[code] in EXTREMES for code, extra in zip(codes, kinds[1::2], strict=True)
    )
    numbers = args + sum(REDUCTIONS[names[code]].state_numbers for code in codes)
    state_bytes = numbers * columns * (8 if wide else element.accumulator_size)
    message = element.name, columns, aligned, wide, is_weighted, min(attr_width, columns)
    variant: Variant = "Aggregate", *message, args > 0, state_bytes, *codes
    return variant, lane_bits, -(-width // (columns << lane_bits)), state_bytes


def _scan_threads(count: int) -> int:
    return min(-(-count // _SCAN_IDS), _MOST_SCAN_WARPS) << WARP_BITS


class CudaEngine(Launcher):
    def scan(
        self, ends: Sequence[tuple[Ids, int, Ids, int]], count: int
    ) -> tuple[list[Bounds], int]:
        """The one kernel that the host waits for: the bounds of each end, and the self-loops.

        An end is its ids, their stride, their copy, and the most distinct ids whose repeats are to
        be counted. If that is 0, the longest row is that of pointers.
        """
        if count == 0:
            return [Bounds(0, -1, True, 0)] * len(ends), 0
        words = _FINDINGS * len(ends) + 1
        tallies = [distinct and 1 << (distinct - 1).bit_length() for *_, distinct in ends]
        found = torch.zeros(words + sum(tallies) // 2 + 1, dtype=torch.int64, device=self.place)
        fields: list[int] = []
        address = found.data_ptr() + 8 * words
        for (ids, stride, copy, _), tally in zip(ends, tallies, strict=True):
            fields += *ids, stride, *copy, tally and address, tally - 1
            address += 4 * tally
        threads = _scan_threads(count)
        self.launch(("Scan", len(ends)), threads, count, threads, *fields, found.data_ptr())
        *findings, loops = (word % _WORD for word in found[:words].tolist())
        bounds = []
        for at, tally in enumerate(tallies):
            low, high, descends, longest = findings[_FINDINGS * at : _FINDINGS * (at + 1)]
            longest = longest_from(longest, count) if tally else longest
            bounds.append(Bounds(_SIGN - 1 - low, high - _SIGN, not descends, longest))
        return bounds, loops

    def assert_unchanged(self, tensor: Tensor, copies: Sequence[Tensor], role: str) -> None:
        """One launch that compares a vector, or both rows of a matrix, with contiguous copies."""
        count, size, strides = tensor.shape[-1], tensor.element_size(), tensor.stride()
        address = tensor.data_ptr()
        fields: list[int] = []
        for copy in copies:
            assert copy.numel() == count
            fields += address, size, strides[-1], copy.data_ptr(), copy.element_size(), 1
            address += strides[0] * size
        if len(copies) == 1:
            fields += _NO_PAIR
        threads = _scan_threads(count)
        self.launch(("Unchanged",), threads, count, threads, _ROLE_CODES.get(role, 0), *fields)

    def expand(self, indptr: int, rows: int, edges: int, out: Ids) -> None:
        self.launch(("Expand",), edges, indptr, rows, *out)

    def find_chunks(self, indptr: int, rows: int, edges: int) -> Tensor:
        """The row whose chunk is in each slot, or -1."""
        slot_rows = self.new(slots_for(edges), torch.int64)
        self.launch(("FindChunks",), slot_rows.numel(), indptr, rows, slot_rows.data_ptr())
        return slot_rows

    def aggregate(
        self,
        dtype: int,
        batch: int,
        width: int,
        heads: int,
        rows: Rows,
        x: Matrix,
        weight: Matrix,
        weight_at: Ids,
        attr: Matrix,
        attr_is_scalar: bool,
        combine: int,
        label: Ids,
        empty_label: int,
        wide_arg: bool,
        wide: bool,
        outputs: Sequence[Output],
        bands: int,
    ) -> None:
        assert bands == 1  # They are for a processor's cache.
        if width == 0:
            return
        # The width of an attr's rows, and the low bits of what decides the alignment.
        attr_width = 0 if not attr[0] else 1 if attr_is_scalar else width
        address, stride = x[0], x[1] | x[2]
        if attr[0] and not attr_is_scalar:
            address, stride = address | attr[0], stride | attr[1] | attr[2]
        message = dtype, width, heads, address % PACKET_BYTES, stride % PACKET_BYTES, attr_width
        fields = *x, *weight, *weight_at, *attr, attr_is_scalar, combine, *label, empty_label
        for first in range(0, len(outputs), _MOST_OUTPUTS):
            kinds: tuple[int, ...] = ()
            results: tuple[int, ...] = ()
            for code, value, extra in outputs[first : first + _MOST_OUTPUTS]:
                kinds += code, extra != 0
                results += *value, extra
            kernel = _aggregate_kernel(*message, wide, weight[0] != 0, kinds)
            self.walk(kernel, rows, batch, (width, width // heads, *fields, wide_arg, *results))

    def gather(
        self, batch: int, edges: int, width: int, x: Matrix, out: Matrix, at: Ids, rows: int
    ) -> None:
        """Strides and `width` count bytes. The ids are a plan's, so `rows` needs no check."""
        low_bits = PACKET_BYTES | width | x[0] | x[1] | x[2]
        size = low_bits & -low_bits
        packets = width // size
        self.launch(("Gather", size), batch * edges * packets, edges, packets, *x, *out, *at)

    def pairwise(
        self,
        dtype: int,
        op: int,
        batch: int,
        edges: int,
        width: int,
        heads: int,
        a: Matrix,
        b: Matrix,
        out: Matrix,
        a_at: Ids,
        b_at: Ids,
        out_at: Ids,
    ) -> None:
        is_dot = op == PAIR_OP_CODES["dot"]
        if heads == 0 or (width == 0 and not is_dot):
            return
        element, head_width = ELEMENTS[dtype], width // heads
        columns = element.columns(head_width or 1)
        operands = *a, *b, *out, *a_at, *b_at, *out_at
        # A softmax's `b` has wider elements than `a`, but it is ours, and always aligned.
        loads = element.name, columns, element.is_aligned(columns, a, b)
        if is_dot:
            bits = lane_bits_for(head_width // columns)
            threads = batch * edges * heads << bits
            self.launch(("Dot", *loads), threads, bits, edges, heads, head_width, *operands)
        else:
            variant = "Pairwise", *loads, op > PAIR_OP_CODES["dot"]
            self.launch(variant, batch * edges * width // columns, op, edges, width, *operands)

    def attention(self, job: tuple[Any, ...], has_recap: bool = False) -> None:
        dtype, score, which, heads, width, rows, factor, dropout, seed, matrices = job
        element = ELEMENTS[dtype]
        columns = element.columns(width)
        value, query, key, attr, vector, out, statistics, _, grad = matrices[:9]
        with_sums = statistics[2] > 2 * heads if which == FORWARD else has_recap
        ends = () if SCORES[score] == "additive" else (query, key, attr)
        aligned = element.is_aligned(columns, value, out, grad, *ends)
        aligned &= vector[0] % min(columns * element.accumulator_size, PACKET_BYTES) == 0
        lane_bits = lane_bits_for(width // columns)
        pieces = -(-width // (columns << lane_bits))
        state_bytes = (2 * columns + 1 + 2 * with_sums) * element.accumulator_size
        loads = element.name, columns, aligned, rows.is_wide, 1 << lane_bits, pieces == 1
        kept = 1 / (1 - dropout) if dropout < 1 else 0
        numbers = array("q", array("d", (factor, dropout, kept)).tobytes())
        fields = heads, width, pieces, *numbers, seed, *chain.from_iterable(matrices)
        variant = "Attention", *loads, attr[0] != 0, with_sums, state_bytes, score, which
        self.walk((variant, lane_bits, heads * pieces, state_bytes), rows, 1, fields)

    def additive_backward(self, job: tuple[Any, ...], of_query: Matrix, targets: int) -> None:
        dtype, _, _, heads, width, *_, matrices = job
        _, query, _, _, _, out, statistics, _, grad, recap = matrices[:10]
        element = ELEMENTS[dtype]
        columns = element.columns(width)
        bits = lane_bits_for(width // columns)
        variant = "AdditiveTargets", element.name, columns, element.is_aligned(columns, out, grad)
        operands = *query, *statistics, *out, *grad, *recap, *of_query
        self.launch(variant, targets * heads << bits, bits, heads, width, *operands)
        self.attention(job, has_recap=True)

    def claim_by_source(
        self,
        dtypes: tuple[int, int],
        batch: int,
        width: int,
        rows: Rows,
        x: Matrix,
        index: Matrix,
        out: Matrix,
    ) -> None:
        """`dtypes` are those of x and of the index."""
        element, winner = (ELEMENTS[dtype] for dtype in dtypes)
        columns = element.columns(width)
        aligned = element.is_aligned(columns, x) and winner.is_aligned(columns, index)
        lane_bits = lane_bits_for(width // columns)
        tiles = -(-width // (columns << lane_bits))
        variant = "ClaimBySource", element.name, winner.name, columns, aligned, rows.is_wide
        shape = lane_bits, tiles, columns * element.accumulator_size
        self.walk((variant, *shape), rows, batch, (width, *x, *index, *out, 0))

    def claim_by_edge(
        self, dtypes: tuple[int, int], batch: int, edges: int, width: int, *fields: int
    ) -> None:
        variant = "ClaimByEdge", *(ELEMENTS[dtype].name for dtype in dtypes)
        self.launch(variant, batch * edges * width, edges, width, *fields)

    def _move_elements(
        self,
        places: bool,
        dtype: int,
        batch: int,
        entries: int,
        width: int,
        size: int,
        x: Matrix,
        index: Ids,
        strides: tuple[int, int, int],
        output: Output,
        wide_arg: bool,
    ) -> None:
        variant = "MoveElements", ELEMENTS[dtype].size, places
        fields = entries, width, size, *x, *index, *strides, *output[1]
        self.launch(variant, batch * entries * width, *fields)

    # Unlike the CPU's, this leaves the other elements of the output as they are.
    place_elements = partialmethod(_move_elements, True)
    gather_elements = partialmethod(_move_elements, False)
