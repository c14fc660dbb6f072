"""Chooses how threads share a job, and launches it.

Whatever can change a result's bits is chosen from shapes alone: never from an address, the GPU or
the bound on the longest row.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch

from gnnreduce._backends.cuda.source import (
    BLOCK_THREADS,
    CHUNK,
    FAN_IN,
    Program,
    Variant,
    program_for,
)
from gnnreduce._backends.cuda.triton_compiler import TritonKernel
from gnnreduce._backends.folding import Ids, Matrix
from gnnreduce._base.streams import Streams
from gnnreduce._base.tensors import DTYPES, accumulator

WARP_BITS = 5
MOST_BLOCKS = 2**31 - 1  # along a grid's first axis
PACKET_BYTES = 16  # the widest load
# A row is only sliced while each slice has this many edges, as many as it keeps in flight.
_SLICE_EDGES = 4


Grid = tuple[Any, int, tuple[int, ...]]  # one launch: the function, its blocks and its first fields
Walker = tuple[Variant, int, int, int]  # a kernel over rows, its lane bits, tiles and state bytes


class Rows(NamedTuple):
    """A plan as the kernels walk it. The first four fields are the CPU's."""

    indptr: int
    targets: int
    source: Ids
    edge: Ids
    slot_rows: int
    slots: int
    edges: int
    longest: int
    held: tuple[torch.Tensor | None, ...]  # the tensors at those addresses
    walks: dict[Hashable, Any]  # what `Launcher.walk` has worked out for them

    @property
    def is_wide(self) -> bool:
        return self.source[1] or self.edge[1]


class Device(Protocol):
    """What runs kernels: a GPU, or in the tests an emulation of one."""

    device: torch.device
    streams: Streams
    runs_triton: bool

    def load(self, program: Program) -> Any: ...

    def load_triton(self, kernel: TritonKernel) -> Callable[..., None]:
        """A function of the number of blocks, and then of the kernel's arguments as integers."""

    def launch(self, function: Any, blocks: int, fields: tuple[int, ...]) -> None: ...


class Element(NamedTuple):
    name: str  # in C++
    size: int
    accumulator_size: int
    most_columns: int  # of one thread

    def columns(self, width: int) -> int:
        """A thread's share of `width` > 0: the largest power of two that divides it and fits."""
        return min(width & -width, self.most_columns)

    def is_aligned(self, columns: int, *matrices: Matrix) -> bool:
        """Whether every run of `columns` elements in the matrices can be read as one packet."""
        low_bits = 0
        for address, batch_stride, row_stride in matrices:
            low_bits |= address | (batch_stride | row_stride) * self.size
        return low_bits % (columns * self.size) == 0


def _element(dtype: torch.dtype, name: str) -> Element:
    wide = accumulator(dtype).itemsize
    # Small integers widen to 8 bytes each, and a full packet of them would not fit in registers.
    columns = min(PACKET_BYTES // dtype.itemsize, 2 * PACKET_BYTES // wide)
    return Element(name, dtype.itemsize, wide, columns)


_NAMES = (
    "float",
    "double",
    "Half",
    "BFloat16",
    "int64",
    "int",
    "short",
    "signed char",
    "unsigned char",
)
ELEMENTS = tuple(_element(dtype, name) for dtype, name in zip(DTYPES, _NAMES, strict=True))


def lane_bits_for(vectors: int) -> int:
    """The log of the smallest team, up to a warp, with a lane for each of `vectors`."""
    return min((max(vectors, 1) - 1).bit_length(), WARP_BITS)


def slots_for(edges: int) -> int:
    """The number of slots that the chunks of any long rows among `edges` edges fit in."""
    return 2 * (edges // CHUNK + 1)


def longest_from(repeats: int, edges: int) -> int:
    """A bound on the longest row from a scan, which stops counting where a second merge is due."""
    return repeats if repeats <= CHUNK * FAN_IN else edges


class Launcher:
    def __init__(self, device: Device) -> None:
        self.device, self.place = device, device.device
        self._functions: dict[Variant, Any] = {}

    def launch(self, variant: Variant, threads: int, *fields: int) -> None:
        """Runs a kernel with these fields once for each thread number below `threads`."""
        for function, blocks, head in self._grids(variant, threads, (), len(fields)):
            self.device.launch(function, blocks, head + fields)

    def _grids(
        self, variant: Variant, threads: int, first: tuple[int, ...], later: int
    ) -> list[Grid]:
        """The launches of a kernel that has the fields `first`, and then `later` more."""
        if threads == 0:
            return []
        function = self._functions.get(variant)
        if function is None:
            # Threads that race here only load the same code twice.
            function = self.device.load(program_for(variant, 2 + len(first) + later))
            self._functions[variant] = function
        blocks = -(-threads // BLOCK_THREADS)
        return [
            (function, min(blocks - done, MOST_BLOCKS), (done * BLOCK_THREADS, threads, *first))
            for done in range(0, blocks, MOST_BLOCKS)
        ]

    def walk(self, walker: Walker, rows: Rows, batch: int, fields: tuple[int, ...]) -> None:
        """Runs a kernel whose first fields are the `Walk` and `Rows` of csrc/cuda/rows.cuh."""
        key = self, walker, batch
        known = rows.walks.get(key)
        if known is None:
            known = rows.walks[key] = self._plan_walk(walker, rows, batch, len(fields))
        state_bytes, grouping, grids = known
        # Freed on return: torch hands memory out again only to later work on the same stream.
        states = self.new(state_bytes, torch.uint8) if state_bytes else None
        rest = (0 if states is None else states.data_ptr(), *grouping, *fields)
        for function, blocks, head in grids:
            self.device.launch(function, blocks, head + rest)

    def _plan_walk(
        self, walker: Walker, rows: Rows, batch: int, fields: int
    ) -> tuple[int, tuple[int, ...], list[Grid]]:
        """The bytes for the states of long rows, the fields of `Rows`, and the launches."""
        variant, lane_bits, tiles, state_bytes = walker
        indptr, count, source, edge, slot_rows, slots, edges, longest, *_ = rows
        if count == 0:
            return 0, (), []
        lanes, grouping = (
            batch * tiles << lane_bits,
            (indptr, count, *source, *edge, slot_rows, slots),
        )

        def step(span: int, items: int, bits: int) -> list[Grid]:
            first = span, items, bits, lane_bits, tiles
            return self._grids(variant, lanes * items << bits, first, 1 + len(grouping) + fields)

        # Slices take the part of a warp that the columns leave, if rows are long enough for them.
        spare_bits = WARP_BITS - lane_bits_for(tiles << lane_bits)
        useful = max(edges // (count * _SLICE_EDGES), 1)
        grids, span = step(0, slots + count, min(spare_bits, useful.bit_length() - 1)), 1
        while span * CHUNK < longest:
            # The first merge has many slots and most are unused, so it gives each few threads.
            grids += (
                step(1, slots, 0) if span == 1 else step(span, slots_for(edges // span), spare_bits)
            )
            span *= FAN_IN
        return lanes * slots * state_bytes, grouping, grids

    def new(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(count, dtype=dtype, device=self.place)
