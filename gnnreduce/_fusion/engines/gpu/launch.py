"""Chooses a pass's tile, and launches its kernel and the reductions that finish its results."""

from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor

from gnnreduce._backends import backend_for
from gnnreduce._base.memo import outside_inference, remember
from gnnreduce._base.plan import BuiltSide, Plan
from gnnreduce._base.torch_private import address_to_read
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.gpu.columns import power_of_two
from gnnreduce._fusion.engines.gpu.source import Source, sides_read, source_for, tensors_read
from gnnreduce._fusion.engines.gpu.tiles import TileSettings
from gnnreduce._fusion.graph.program import EdgeProgram

# These decide how sums round, so they are the same on every GPU.
_FEWEST_BLOCKS, _MOST_BLOCKS, _MOST_IN_ALL_TOTALS = 264, 4224, 2**23
_SHORTEST_RUN = 8
TUNING: dict[str, Any] = {}


def candidates(
    program: EdgeProgram,
    side: int | None,
    is_sorted: bool,
    strides: dict[int, tuple[int, ...]],
    dtype: torch.dtype,
    precision: str,
) -> list[tuple[TileSettings, Source]]:
    """The tiles to try, the best first. The later ones need less shared memory."""

    def written(lanes: int, widest: int, warps: int, **more: Any) -> tuple[TileSettings, Source]:
        settings = TileSettings(lanes, widest, warps, dtype, precision)._replace(**more)
        return settings, source_for(program, side, is_sorted, strides, settings)

    first = written(64, 64, 4)
    if "tl.dot" in first[1].kernel.source:
        if "dot" in TUNING:
            return [written(**TUNING["dot"])]
        words = first[1].live_columns * dtype.itemsize // 4
        has_outer = any(goal.kind == "outer" for goal in program.goals)
        if has_outer or words > 400:
            return [written(16, 64, 8), written(16, 32, 8)]
        return [written(32 if words <= 200 else 16, 64, 4, flips=True), written(16, 32, 8)]
    if "plain" in TUNING:
        return [written(**TUNING["plain"])]
    words = written(16, 128, 4)[1].live_columns * dtype.itemsize // 4
    return [written(min(max(4096 // power_of_two(max(words, 1)), 2), 128), 128, 4)]


class Pass:
    """One loaded kernel. Calling it gives each goal's result, and then its winners or None."""

    def __init__(
        self,
        program: EdgeProgram,
        side: int | None,
        settings: TileSettings,
        source: Source,
        device: torch.device,
    ) -> None:
        self.program, self.side, self.lanes, self.source = program, side, settings.lanes, source
        self.sides, self.tensors = sides_read(program), tensors_read(program)
        load = backend_for(device).load_triton
        assert load is not None
        self.launch = load(source.kernel)
        self.table = outside_inference(
            lambda: torch.tensor([*source.table, 0], dtype=torch.int32, device=device)
        )
        self.shapes = [
            [program.steps[at].width // goal.groups for at in goal.values] for goal in program.goals
        ]
        totals = sum(own[0] * own[1] for own in self.shapes if own[1:])
        self.most_blocks = TUNING.get("blocks", _MOST_BLOCKS)
        while self.most_blocks > _FEWEST_BLOCKS and self.most_blocks * totals > _MOST_IN_ALL_TOTALS:
            self.most_blocks //= 2

    def __call__(self, tensors: Sequence[Tensor], domain: Domain) -> list[Any]:
        sides, edges, device, dtype = domain
        run = -(-edges // (self.lanes * self.most_blocks))
        order: Any = None
        if self.side is None:
            ids: list[Any] = [sides[at].tensor for at in self.sides]
        else:
            side, run = sides[self.side], max(run, _SHORTEST_RUN)
            order, slots = side.grouped()[1], _slots(side, run)
            ids = [
                side.grouped_ids() if at == self.side else Plan(side, sides[at]).grouped_sources()
                for at in self.sides
            ]
        blocks = -(-edges // (self.lanes * run))
        outputs: list[Any] = []
        for (kind, *_), shape in zip(self.program.goals, self.shapes, strict=True):
            winners = None
            if kind in ("keep", "sum all", "outer"):
                rows = edges if kind == "keep" else blocks
                out = torch.empty((rows, *shape), dtype=dtype, device=device)
            else:
                start = 0 if kind == "sum" else -inf if kind == "first max" else inf
                out = torch.full((slots.num_edges, *shape), start, dtype=dtype, device=device)
                winners = None if kind == "sum" else torch.full_like(out, -1, dtype=torch.int32)
            outputs += out, winners
        inputs = [readable(tensors[at], op == "linear") for at, op in self.tensors.items()]
        written = [each for each in outputs if each is not None]
        given = self.table, self.table if order is None else order, *ids, *inputs, *written
        self.launch(blocks, edges, run, *map(address_to_read, given))
        for at, (kind, *_) in enumerate(self.program.goals):
            out, winners = outputs[2 * at : 2 * at + 2]
            if kind in ("sum all", "outer"):
                outputs[2 * at] = out.sum(0, keepdim=kind == "sum all")
            elif kind != "keep":
                name, arg = (kind, None) if winners is None else (kind[-3:], torch.int64)
                ((out, slot),) = slots.backend.aggregate(
                    slots, out, None, None, 0, (name,), "add", arg
                )
                outputs[2 * at : 2 * at + 2] = (
                    out,
                    slot if slot is None else winners.gather(0, slot),
                )
        return outputs


def readable(tensor: Tensor, takes_strides: bool) -> Tensor:
    """As the kernels read it. A copy of a weight keeps its strides, which are in the source."""
    tensor = tensor if takes_strides else tensor.contiguous()
    if address_to_read(tensor) % 16 == 0:
        return tensor
    extent = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.as_strided((extent,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def _slots(side: BuiltSide, run: int) -> Plan:
    """Groups the slots by their nodes. Each node has at least one."""

    def build() -> Plan:
        starts = side.grouped()[0]
        indptr = starts // run + torch.arange(len(starts), device=starts.device)
        count, longest = side.size + side.edges // run, side.longest // run + 2
        return Plan(BuiltSide(indptr, side.size, count, "indptr", True, side.backend, longest))

    return remember(side.memo, ("slots", run), build)
