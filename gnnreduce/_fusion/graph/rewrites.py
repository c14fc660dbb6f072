"""Rewrites a program so that it does less work on the edges.

Each rewrite is a pure function from goals to goals, and `plan_for` caches their result by the
program's structure. A tensor is a name here, which `engines/execution.py` looks up:

| name | is |
|---|---|
| `("input", k)` | the program's own tensor k |
| `("narrow", name, dim, start, length)`, `("cat", dim, *names)` | as torch's functions |
| `("columns", name, ids)` | the columns whose int64 ids these bytes hold |
| `("table", side, k)` | result k of the program that runs on that side's nodes |
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from gnnreduce._fusion.graph.costs import gather_cost, step_cost
from gnnreduce._fusion.graph.operations import OPERATIONS, ROUNDINGS
from gnnreduce._fusion.graph.planes import in_planes
from gnnreduce._fusion.graph.program import (
    EdgeProgram,
    Goal,
    as_graph,
    cached,
    linearize,
    rewritten,
)
from gnnreduce._fusion.graph.values import Value, in_order, joined, repeated, sliced

# What `_sides_of` gives for a value that is not a function of one side's rows alone.
_SHARED, _PER_EDGE = -1, -2
# A slice is taken through at most this many steps, which bounds the recursion.
_DEEPEST_SLICE = 16


class Part(NamedTuple):
    """A program, with the names of its tensors and the positions of its sides."""

    program: EdgeProgram
    tensors: list[Any]
    sides: list[int]


class RewrittenProgram(NamedTuple):
    on_nodes: dict[int, Part]  # by side; each sums into tables, from one edge for each node
    on_edges: Part
    # For each goal, None, or the names of the matrix and the bias that its sums still go through.
    linear_after: list[tuple[Any, Any] | None]
    orders: list[bytes | None]  # For each goal, None, or the columns to take from its sums first.


class Difference(NamedTuple):
    """A sum or difference of two gathers, which a linear layer reads."""

    op: str
    tensors: tuple[int, int]
    sides: tuple[int, int]


@cached
def plan_for(
    program: EdgeProgram, few_nodes: tuple[bool, ...], separable: frozenset[Difference]
) -> RewrittenProgram:
    """`few_nodes` says for each side whether work is saved on its nodes."""
    goals = _goals_of(program)
    # An input that nothing reads any more would get no gradient, where torch gives it zeros.
    narrowed = _narrow_early(goals)
    goals = narrowed if _inputs_read(narrowed) == _inputs_read(goals) else goals
    goals = _split_linear_layers(goals, few_nodes, separable)
    goals, tables = _move_to_nodes(goals, few_nodes)
    goals, after = _sum_first(goals, few_nodes)
    orders: list[bytes | None] = [None] * len(goals)
    if _inputs_read((planar := in_planes(goals))[0]) == _inputs_read(goals):
        goals, orders = planar
    on_nodes = {
        side: Part(*linearize([Goal("sum", (value,), side) for value in values]))
        for side, values in tables.items()
    }
    return RewrittenProgram(on_nodes, Part(*linearize(goals)), after, orders)


@cached
def differences_in(program: EdgeProgram) -> list[Difference]:
    """Those that `plan_for` could take apart, if the numbers in them allow that."""
    layers = (value for value in _values(_goals_of(program)) if value.op == "linear")
    found = (_difference(part) for layer in layers for part in _inputs_of(layer))
    return list(dict.fromkeys(each for each in found if each is not None))


def _goals_of(program: EdgeProgram) -> list[Goal]:
    """A layer in 16 bits rounds its own input, and can be split only without that step."""

    def change(_: Value, value: Value) -> Value:
        if value.op == "linear" and value.args[0].op == ROUNDINGS.get(value.numbers[2]):
            return value.with_args((*value.args[0].args, *value.args[1:]))
        return value

    return rewritten(as_graph(program)[1], change)


def _values(goals: Sequence[Goal]) -> list[Value]:
    return list(in_order(value for goal in goals for value in goal.values))


def _inputs_read(goals: Sequence[Goal]) -> set[Any]:
    names = {value.tensor for value in _values(goals) if value.tensor and value.op != "number"}
    while narrowed := {name for name in names if name[0] in ("narrow", "columns")}:
        names = names - narrowed | {name[1] for name in narrowed}
    return names


def _uses(goals: Sequence[Goal]) -> Counter[Value]:
    roots = [value for goal in goals for value in goal.values]
    return Counter([*roots, *(arg for value in in_order(roots) for arg in value.args)])


def _narrow_early(goals: list[Goal]) -> list[Goal]:
    """`f(x)[:, a:b]` computes only those columns, where nothing else reads `f(x)`."""
    uses = _uses(goals)
    is_only_use: set[Value] = set()

    def columns(value: Value, groups: int, start: int, length: int, depth: int) -> Value:
        op, args, numbers = value.op, value.args, value.numbers
        if depth == _DEEPEST_SLICE or groups * length == value.width:
            return sliced(value, groups, start, length)
        if op == "cat" and numbers == (groups,):
            offset = start
            for part in args:
                if offset >= 0 and offset + length <= part.width // groups:
                    return columns(part, groups, offset, length, depth + 1)
                offset -= part.width // groups
        elif op in ("constant", "number"):
            return Value(op, groups * length, (), numbers, value.tensor)
        elif op == "repeat" and numbers[0] == groups and numbers[2] == 1:
            return repeated(args[0], groups, length)
        elif op == "shared" and groups == 1:
            return Value(op, length, tensor=("narrow", value.tensor, 1, start, length))
        elif value in is_only_use and op in OPERATIONS:
            parts = tuple(columns(arg, groups, start, length, depth + 1) for arg in args)
            return Value(op, groups * length, parts, numbers)
        elif value in is_only_use and op == "linear" and numbers[:2] == (groups, False):
            bias = [columns(arg, groups, start, length, depth + 1) for arg in args[1:]]
            matrix = "narrow", value.tensor, 1, start, length
            return Value(op, groups * length, (args[0], *bias), numbers, matrix)
        return sliced(value, groups, start, length)

    def change(old: Value, value: Value) -> Value:
        if value.op == "slice":
            groups, start = value.numbers
            return columns(value.args[0], groups, start, value.width // groups, 0)
        if uses[old] == 1:
            is_only_use.add(value)
        return value

    return rewritten(goals, change)


def _note_side(value: Value, sides: dict[Value, int], few_nodes: Sequence[bool]) -> int:
    """The side on whose nodes a value could be computed instead. `sides` holds those found."""
    for each in in_order([value], sides):
        if each in sides:
            continue
        if each.op == "node":
            sides[each] = each.side if few_nodes[each.side] else _PER_EDGE
        elif each.op in ("edge", "noise", "tap"):
            sides[each] = _PER_EDGE
        else:
            own = {sides[arg] for arg in each.args} - {_SHARED}
            sides[each] = _PER_EDGE if len(own) > 1 else next(iter(own), _SHARED)
    return sides[value]


def _inputs_of(layer: Value) -> tuple[Value, ...]:
    rows = layer.args[0]
    return rows.args if rows.op == "cat" and rows.numbers[0] == layer.numbers[0] else (rows,)


def _difference(value: Value) -> Difference | None:
    if value.op not in ("add", "sub") or any(arg.op != "node" for arg in value.args):
        return None
    a, b = value.args
    return Difference(value.op, (a.tensor[1], b.tensor[1]), (a.side, b.side))


def _split_linear_layers(
    goals: list[Goal], few_nodes: Sequence[bool], separable: frozenset[Difference]
) -> list[Goal]:
    """`W cat[x_i, x_j, e]` becomes `W₁ x_i + W₂ x_j + W₃ e`, whose first terms can then move."""
    sides: dict[Value, int] = {}

    def change(_: Value, layer: Value) -> Value:
        if layer.op != "linear" or layer.numbers[1] or _note_side(layer, sides, few_nodes) >= 0:
            return layer
        groups, start = layer.numbers[0], 0
        terms: dict[int, list[tuple[Value, Any]]] = {}
        for part in _inputs_of(layer):
            block = "narrow", layer.tensor, 0, start, part.width // groups
            start += part.width // groups
            ends = part.args if _difference(part) in separable else (part,)
            for at, end in enumerate(ends):
                end = -end if at and part.op == "sub" else end
                side = _note_side(end, sides, few_nodes)
                terms.setdefault(side if side >= 0 else _PER_EDGE, []).append((end, block))
        rest = terms.pop(_PER_EDGE, [])
        on_edges = sum(part.width for part, _ in rest)
        saved = step_cost(layer) * (1 - on_edges / layer.args[0].width)
        saved += sum(gather_cost(part.width) for own in terms.values() for part, _ in own)
        if saved <= len(terms) * (gather_cost(layer.width) + layer.width) or not terms:
            return layer

        def product(parts: list[tuple[Value, Any]], *plus: Value) -> Value:
            inputs, blocks = zip(*parts, strict=True)
            args = joined(inputs, groups), *plus
            return Value("linear", layer.width, args, layer.numbers, ("cat", 0, *blocks))

        bias = layer.args[1:]
        is_shared = all(_note_side(each, sides, few_nodes) == _SHARED for each in bias)
        first, *others = terms.values()
        moved = product(first, *bias * is_shared)
        moved = sum([*map(product, others), *bias * (not is_shared)], moved)
        return product(rest, moved) if rest else moved

    return rewritten(goals, change)


def _move_to_nodes(
    goals: list[Goal], few_nodes: Sequence[bool]
) -> tuple[list[Goal], dict[int, list[Value]]]:
    """`f(x[j])` becomes `f(x)[j]`. It also gives the functions to compute on each side's nodes."""
    sides: dict[Value, int] = {}
    read_on_edges = [value for goal in goals for value in goal.values]
    for value in _values(goals):
        if _note_side(value, sides, few_nodes) == _PER_EDGE:
            read_on_edges += value.args
    chosen: set[Value] = set()
    seen: set[Value] = set()
    while read_on_edges:
        value = read_on_edges.pop()
        if sides[value] < 0 or value in seen:
            continue
        seen.add(value)
        is_widened = value.op in ("repeat", "cat")
        # The margin pays for a second program and its table.
        if not is_widened and sum(map(step_cost, in_order([value]))) > 2 * gather_cost(value.width):
            chosen.add(value)
        else:
            read_on_edges += value.args
    tables: dict[int, list[Value]] = {}

    def change(old: Value, value: Value) -> Value:
        if old not in chosen:
            return value
        own = tables.setdefault(sides[old], [])
        own.append(old)
        return Value("node", old.width, tensor=("table", sides[old], len(own) - 1), side=sides[old])

    goals = rewritten(goals, change)
    return goals, tables


def _sum_first(goals: list[Goal], few_nodes: Sequence[bool]) -> tuple[list[Goal], list[Any]]:
    """The sum of a linear layer's rows becomes that layer, of the sums."""
    uses, found, after = _uses(goals), [], []
    for goal in goals:
        value, names = goal.values[0], None
        if goal.kind == "sum" and few_nodes[goal.side] and value.op == "linear":
            rows, *bias = value.args
            bias = [each.args[0] if each.op == "repeat" else each for each in bias]
            columns = value.width // value.numbers[0]
            is_plain = all(each.op == "shared" and each.width == columns for each in bias)
            # A wide input would take longer to sum than the layer takes.
            pays = step_cost(value) + gather_cost(value.width) > 2 * gather_cost(rows.width)
            if uses[value] == 1 and is_plain and pays and not value.numbers[1]:
                goal = goal._replace(values=(rows,))
                names = value.tensor, bias[0].tensor if bias else None
        found.append(goal)
        after.append(names)
    return found, after
