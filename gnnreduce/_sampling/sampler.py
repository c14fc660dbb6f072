"""The Python face of the neighbour sampler in csrc/sampling."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gnnreduce._base.checks import check_choice
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.memory import check_fits
from gnnreduce._base.torch_private import never_traced, version_of
from gnnreduce._core.planning.sides import check_range
from gnnreduce._sampling.arrays import UNKNOWN_COUNT, Arrays, as_numbers

EVERY_EDGE = -1
STRATEGIES = "uniform", "last"
_LAST_WHOLE = 2.0**63 - 1024  # the largest float64 that an int64 holds

# For the sources of a temporal relation: what else was checked with them, and which rows are known
# to be in the order of time. A hub is then read in full once, and not for every batch.
_IN_ORDER = WeakIdKeyDictionary()


class Kind(NamedTuple):
    """A kind of node. `label` follows the name of any of its arrays in an error."""

    seeds: Tensor | None = None
    time: Tensor | None = None
    seed_time: Tensor | None = None
    label: str = ""


class Relation(NamedTuple):
    """A kind of edge between two of the kinds of node, grouped by target."""

    source: int
    target: int
    indptr: Tensor
    sources: Tensor
    fanouts: Sequence[int]
    time: Tensor | None = None
    weight: Tensor | None = None
    label: str = ""


class DrawnNodes(NamedTuple):
    nodes: Tensor  # if disjoint, 2 × rows: the number of each row's seed, above its node
    per_hop: list[int]


class DrawnEdges(NamedTuple):
    edge_index: Tensor
    positions: Tensor
    per_hop: list[int]


@never_traced
def draw(
    kinds: Sequence[Kind],
    relations: Sequence[Relation],
    seed: int,
    *,
    replace: bool = False,
    disjoint: bool = False,
    strategy: str = "uniform",
    names: tuple[str, str, str] = ("rowptr", "col", "seed"),
) -> tuple[list[DrawnNodes], list[DrawnEdges]]:
    """Draws `fanouts[h]` incoming edges of each node that is first reached after h hops.

    With times, no edge or source is later than the seed that it was reached from. `names` are the
    caller's for the pointers, the sources and the seeds.
    """
    check_choice("temporal_strategy", strategy, STRATEGIES)
    arrays, none = Arrays(), torch.empty(0, dtype=torch.int64, device="cpu")
    seeds = [arrays.ids(names[2] + k.label, none if k.seeds is None else k.seeds) for k in kinds]
    pointers = [arrays.pointers(names[0] + each.label, each.indptr) for each in relations]
    counts = node_counts(len(kinds), relations)
    hops = max((len(each.fanouts) for each in relations), default=0)

    packed, held = [], []
    for each, indptr in zip(relations, pointers, strict=True):
        if (least := min(each.fanouts, default=0)) < EVERY_EDGE:
            raise BadValueError(f"num_neighbors{each.label} holds {least}; expected -1 or more")
        edges = indptr, arrays.ids(names[1] + each.label, each.sources), counts[each.source]
        fanouts = [*each.fanouts, *[0] * (hops - len(each.fanouts))]
        if replace and hops:
            draws = seeds[each.target][1] * fanouts[0]
            advice = "lower its size or its fan-out"
            check_fits("a batch's first hop would draw {} edges", draws, 24, none.device, advice)
        weight = arrays.numbers("edge_weight" + each.label, each.weight, len(each.sources))
        source = kinds[each.source]
        if each.time is not None and source.time is not None:
            raise BadValueError("both node_time and edge_time are given; expected one of them")
        at_source, flags = source.time is not None, 0
        if at_source:
            time = arrays.numbers("node_time" + source.label, source.time)
        else:
            time = arrays.numbers("edge_time" + each.label, each.time, len(each.sources))
        if (given := source.time if at_source else each.time) is not None:
            held.append(_rows_in_order(each, given))
            flags = held[-1].data_ptr()
        packed.append((each.source, each.target, edges, fanouts, weight, time, at_source, flags))

    if (is_temporal := bool(held)) and not disjoint:
        raise BadValueError("sampling by time needs disjoint=True, as each seed has its own time")
    parts = list(_seed_times(kinds, names[2])) if is_temporal else []
    now = [
        arrays.numbers("seed_time", torch.cat([none, *map(_whole, parts)])),
        arrays.numbers("seed_time", torch.cat([none.double(), *map(_floating, parts)])),
    ]
    job = list(zip(counts, seeds, strict=True)), packed, hops, bool(replace), bool(disjoint), *now
    nodes, edges = arrays.call(NATIVE.sample, *job, strategy == "last", seed)
    tensor = torch.from_numpy
    return (
        [DrawnNodes(tensor(ids.reshape(2, -1) if disjoint else ids), n) for ids, n in nodes],
        [DrawnEdges(tensor(ends.reshape(2, -1)), tensor(at), n) for ends, at, n in edges],
    )


def node_counts(kinds: int, relations: Sequence[Relation]) -> list[int]:
    """The number of nodes of each kind, as far as the pointers tell."""
    counts = [UNKNOWN_COUNT] * kinds
    for each in sorted(relations, key=lambda each: len(each.indptr)):
        counts[each.target] = len(each.indptr) - 1
    return counts


def _rows_in_order(relation: Relation, time: Tensor) -> Tensor:
    stamp: list[Any] = [
        (values.data_ptr(), len(values), values.is_inference() or version_of(values))
        for values in (relation.indptr, relation.sources, time)
    ]
    known = _IN_ORDER.get(relation.sources)
    if known is None or known[0] != stamp:
        # The other two tensors are held, so that no new one can take their addresses.
        flags = torch.zeros(len(relation.indptr), dtype=torch.uint8, device="cpu")
        others = [values.detach() for values in (relation.indptr, time)]
        known = _IN_ORDER[relation.sources] = stamp, flags, others
    return known[1]


def _seed_times(kinds: Sequence[Kind], name: str) -> Iterator[Tensor]:
    for kind in kinds:
        if kind.seeds is None or not len(kind.seeds):
            continue
        if kind.seed_time is not None:
            yield as_numbers("seed_time" + kind.label, kind.seed_time, len(kind.seeds))
        elif kind.time is not None:
            check_range(kind.seeds, len(kind.time), name + kind.label)
            yield as_numbers("node_time" + kind.label, kind.time)[kind.seeds.cpu()]
        else:
            raise BadValueError(
                f"{name}{kind.label} has no times; expected seed_time, which a loader takes as "
                "input_time, or node_time"
            )


def _whole(times: Tensor) -> Tensor:
    """The latest int64 up to each time."""
    if not times.is_floating_point():
        return times.long()
    if times.isnan().any():
        raise BadValueError("a seed's time is NaN; expected a number")
    floors = times.double().floor().clamp(-(2.0**63), _LAST_WHOLE).long()
    return floors.masked_fill(times >= 2.0**63, 2**63 - 1)


def _floating(times: Tensor) -> Tensor:
    """The latest float64 up to each time."""
    nearest = times.double()
    if times.is_floating_point():
        return nearest
    is_later = (nearest > _LAST_WHOLE) | (nearest.clamp(max=_LAST_WHOLE).long() > times)
    return torch.where(is_later, nearest.nextafter(nearest.new_zeros(()) - math.inf), nearest)
