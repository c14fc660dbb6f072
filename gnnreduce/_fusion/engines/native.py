"""Runs an edge program on the CPU, in csrc/cpu/fusion/program.cpp."""

from array import array
from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnreduce._base.extension import NATIVE
from gnnreduce._base.plan import BuiltSide
from gnnreduce._base.torch_private import address_to_read
from gnnreduce._fusion.engines.domain import Domain, has_hub
from gnnreduce._fusion.engines.encoding import WORDS_A_STEP, Code, SideKind
from gnnreduce._fusion.engines.pieces import in_pieces
from gnnreduce._fusion.graph.costs import step_cost
from gnnreduce._fusion.graph.program import EXTREMES, EdgeProgram, as_graph, cached, expanded

# The edges of a tile, the tasks and the parts decide how sums round, so they depend on the program
# and the number of edges alone. A tile's edges are a multiple of a chain's 12 rows.
_TILE_EDGES = 48, 24, 12
_MOST_TILE_BYTES = 2**19  # in all of a thread's tiles: a part of the second-level cache
_MOST_TASK_EDGES, _SENT_BYTES_A_TASK, _FEWEST_TASKS = 480, 2**17, 16
# Each part has its own sums over all edges, which take as long to clear and add as 50 edges take.
_FEWEST_PARTS, _EDGES_A_PART, _MOST_IN_ALL_PARTS = 8, 1024, 2**22
_FEWEST_UNCACHED_NODES = 2048
_SMALLEST_HUGE = 2**22


class _Encoded(NamedTuple):
    code: Code
    words: Any
    tile_steps: int
    tile_edges: int
    tile_numbers: int
    constants: Tensor
    read: frozenset[int | None]  # the tensors whose rows the steps read
    cost: int


@cached
def _encoded(
    program: EdgeProgram, sides: tuple[SideKind, ...], tensors: int, dtype: torch.dtype
) -> _Encoded:
    program = in_pieces(expanded(program))
    code = Code(program, sides, tensors)
    for edges in _TILE_EDGES:
        words, steps, numbers = code.laid_out(edges)
        if numbers * dtype.itemsize <= _MOST_TILE_BYTES:
            break
    constants = torch.tensor(
        [*map(float.fromhex, code.constants)], dtype=torch.float64, device="cpu"
    )
    read = frozenset(step.tensor for step in program.steps if step.op != "linear")
    cost = int(sum(map(step_cost, as_graph(program)[0]))) + code.total_numbers // 4 + 1
    return _Encoded(code, words, steps, edges, numbers, constants.to(dtype), read, cost)


def _kind_of(side: BuiltSide) -> SideKind:
    is_large = side.size >= _FEWEST_UNCACHED_NODES and not side.is_sorted
    return SideKind(side.is_sorted, has_hub(side), is_large)


def run(program: EdgeProgram, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
    sides, edges, _, dtype = domain
    kinds = tuple(map(_kind_of, sides))
    encoded = _encoded(program, kinds, len(tensors), dtype)
    code, words = encoded.code, encoded.words
    inputs = [each.contiguous() if at in encoded.read else each for at, each in enumerate(tensors)]
    weights = array("q")
    for at, is_transposed, is_bfloat16 in code.weights:
        order = -1 if is_transposed else 1
        shape, strides = inputs[at].shape[::order], inputs[at].stride()[::order]
        weights.extend((len(sides) + at, *shape, *strides, is_bfloat16))
    results: list[Any] = []
    for kind, values, side, groups, _ in program.goals:
        widths, second = [program.steps[at].width // groups for at in values], None
        if side is None:
            rows = edges if kind == "keep" else widths[0] if kind == "outer" else 1
            first = _new((rows, widths[-1] * (1 + (kind == "moments"))), dtype)
        elif kind in EXTREMES:
            table = sides[side].size, widths[0]
            first = _new(table, dtype).fill_(-inf if kind.endswith("max") else inf)
            second = _new(table, torch.int32).fill_(-1 if kind.startswith("first") else 0)
        else:
            wide = torch.float64 if kinds[side].has_hub else dtype
            first = _new((sides[side].size, widths[0]), wide).zero_()
        results += first, second
    addresses = [side.tensor.data_ptr() for side in sides] + [*map(address_to_read, inputs)]
    addresses += [0 if each is None else each.data_ptr() for each in (encoded.constants, *results)]
    sizes = (
        *(encoded.tile_steps, len(words) // WORDS_A_STEP, encoded.tile_edges),
        *_tasks_and_parts(edges, encoded, dtype.itemsize),
        *(encoded.tile_numbers, code.sent_width, code.spilled_width, code.total_numbers),
        *(edges, encoded.cost),
    )
    steps, packed = words.buffer_info()[0], weights.buffer_info()[0]
    NATIVE.run_program(dtype is torch.float64, steps, sizes, packed, len(code.weights), addresses)
    results[::2] = [each if each.dtype is dtype else each.to(dtype) for each in results[::2]]
    return results


def _tasks_and_parts(edges: int, encoded: _Encoded, itemsize: int) -> tuple[int, int]:
    """The edges of a task, and the parts of a sum over all edges."""
    code, tile = encoded.code, encoded.tile_edges
    longest = min(_MOST_TASK_EDGES, _SENT_BYTES_A_TASK // (code.sent_width * itemsize + 1))
    # A task goes through its part of the sums, which should be little beside its own work.
    longest = max(longest, min(code.total_numbers * 16 // encoded.cost, _MOST_TASK_EDGES))
    parts = min(edges // _EDGES_A_PART, _MOST_IN_ALL_PARTS // (code.total_numbers + 1))
    tiles = max(min(longest, edges // _FEWEST_TASKS) // tile, 1)
    return tiles * tile, max(parts // _FEWEST_PARTS, 1) * _FEWEST_PARTS


def _new(shape: tuple[int, int], dtype: torch.dtype) -> Tensor:
    out = torch.empty(shape, dtype=dtype, device="cpu")
    if out.nbytes >= _SMALLEST_HUGE:
        NATIVE.prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out
