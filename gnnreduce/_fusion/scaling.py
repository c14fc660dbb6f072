"""The little that is captured at any size and dtype: the sources' rows, times a number an edge."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._base.plan import Plan
from gnnreduce._core import gather
from gnnreduce._fusion.capture import Capture
from gnnreduce._fusion.program import Goal
from gnnreduce._fusion.rewrites import as_weighted
from gnnreduce._fusion.rules import require, spellings
from gnnreduce._fusion.stand_ins import EdgeTensor
from gnnreduce._fusion.values import Value


def _scaled(capture: Capture, *args: Any, **kwargs: Any) -> EdgeTensor:
    require(len(args) == 2 and not kwargs, "of its arguments")
    rows, weight = args if type(args[0]) is EdgeTensor else args[::-1]
    require(
        type(weight) is not EdgeTensor and rows.computed is None and rows.value.op == "node",
        "of its operands",
    )
    is_column = isinstance(weight, Tensor) and weight.shape == (rows.edges, *[1] * len(rows.row))
    require(is_column and weight.dtype is capture.dtype, "of its weight")
    width, column = rows.value.width, Value("edge", 1, tensor=capture.lend(weight, rows.edges))
    value = Value("mul", width, (rows.value, Value("repeat", width, (column,), (1, width, 1))))
    return capture.tensor(value, rows.edges, rows.row, rows, weight)


_RULES = {func: _scaled for name in ("mul", "__mul__", "__rmul__") for func in spellings(name)}


class ScalingCapture(Capture):
    def __init__(self, device: torch.device, dtype: torch.dtype, cause: str) -> None:
        super().__init__(device)
        self.rules, self.dtype, self.cause = _RULES, dtype, cause

    def _run(self, goals: list[Goal], edges: int) -> list[tuple[Any, Any]]:
        results = []
        for goal in goals:
            rows, weight = as_weighted(goal.values[0])
            self.check_unchanged((rows.tensor, weight))
            found = gather(Plan(rows.side), rows.tensor)
            results.append((found if weight is None else found * weight, None))
        return results


def scaled_rows(tensor: Any, plan: Plan) -> tuple[Tensor, Tensor | None] | None:
    """The sources' rows and any weights, if the messages in `tensor` are no more than that."""
    if type(tensor) is not EdgeTensor or tensor.computed is not None:
        return None
    rows, weight = as_weighted(tensor.capture.value_of(tensor))
    if (
        rows.op != "node"
        or rows.side is not plan.source
        or (weight is not None and weight.shape[1] > 1)
    ):
        return None
    tensor.capture.check_unchanged((rows.tensor, weight))
    table = rows.tensor if len(tensor.row) == 1 else rows.tensor.reshape(-1, *tensor.row)
    return table, None if weight is None else weight[:, 0]
