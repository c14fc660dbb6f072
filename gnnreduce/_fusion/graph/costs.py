"""What a value costs to compute, for each row, where an addition of two numbers costs 1."""

from collections.abc import Container

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.values import BOUNDARIES, Value

# These were measured on the CPU engine, to within a factor of two across widths and processors.
_MULTIPLY_ADD = 0.2
_GATHERED_NUMBER, _GATHERED_ROW = 2, 16
# Writing a number to memory and reading it back, and its gradient likewise, against computing it
# again in both passes. It is twice the measured figure, since memory is worth saving too.
_KEPT_NUMBER = 16
_FREE = frozenset(("constant", "number", "shared", "tap", "slice", "cat", "repeat", "transpose"))


def step_cost(value: Value) -> float:
    """Without its args."""
    op, width = value.op, value.width
    if op in OPERATIONS:
        return OPERATIONS[op].cost * width
    if op == "linear":
        return _MULTIPLY_ADD * width * value.args[0].width / value.numbers[0] + width
    if op in ("node", "lookup"):
        return gather_cost(width)
    if op in ("fold", "peak"):
        return value.args[0].width
    # A step that rearranges a row mostly only says where the next one finds its numbers.
    return 0 if op in _FREE else width


def gather_cost(width: int) -> float:
    return _GATHERED_NUMBER * width + _GATHERED_ROW


def is_worth_keeping(value: Value, kept: Container[Value] = ()) -> bool:
    """Whether to materialize a value that is needed twice, given those that are `kept` anyway."""
    budget: float = _KEPT_NUMBER * value.width + _GATHERED_ROW
    seen, stack = {value}, [value]
    while stack:
        each = stack.pop()
        is_read = each is not value and each in kept
        budget -= each.width if is_read else step_cost(each)
        if budget < 0:
            return True
        if not (is_read or each.op in BOUNDARIES):
            stack += [arg for arg in each.args if arg not in seen]
            seen.update(each.args)
    return False
