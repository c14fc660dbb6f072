"""Random walks and graclus matching on compressed rows. Both step from node to node on the CPU."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.checks import number, size
from gnnreduce._base.errors import BadValueError
from gnnreduce._base.extension import NATIVE
from gnnreduce._base.memory import check_fits
from gnnreduce._sampling.arrays import Arrays, new_seed


def walks(
    rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int, p: float = 1.0, q: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The nodes of each walk, and the position in `col` of each step, on the device of `start`."""
    arrays, steps = Arrays(), size("walk_length", walk_length)
    job = (
        arrays.square(rowptr, col),
        arrays.ids("start", start),
        steps,
        _bias("p", p),
        _bias("q", q),
    )
    check_fits("the walks would have {} steps", len(start) * steps, 16, torch.device("cpu"))
    nodes = torch.empty(len(start), steps + 1, dtype=torch.int64, device="cpu")
    positions = nodes.new_empty(len(start), steps)
    arrays.call(NATIVE.walk, *job, new_seed(), nodes.data_ptr(), positions.data_ptr())
    return nodes.to(start.device), positions.to(start.device)


def fake_walks(rowptr: Tensor, col: Tensor, start: Tensor, steps: int, *_: Any) -> Any:
    return tuple(start.new_empty(len(start), steps + more, dtype=torch.int64) for more in (1, 0))


def _bias(name: str, value: Any) -> float:
    bias = number(name, value)
    if not 0 < bias < math.inf:
        raise BadValueError(f"{name} is {bias}; expected a positive, finite number")
    return bias


def graclus_cluster(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    arrays = Arrays()
    job = arrays.square(rowptr, col), arrays.numbers("weight", weight, len(col)), new_seed()
    clusters = torch.empty(len(rowptr) - 1, dtype=torch.int64, device="cpu")
    arrays.call(NATIVE.match, *job, clusters.data_ptr())
    return clusters.to(rowptr.device)
