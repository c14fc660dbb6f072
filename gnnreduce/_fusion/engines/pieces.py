"""Takes wide rows apart where they are repeated, sliced, joined or summed in long runs.

A value becomes a list of pieces that lie side by side. Those steps then only rearrange the list,
and a chain of elementwise steps reads each piece where it already is.
"""

from itertools import accumulate, pairwise

from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import EdgeProgram, as_graph, renumbered
from gnnreduce._fusion.graph.values import Value, joined, repeated, sliced

# A shorter run is quicker to move with the others than to work on alone.
_SHORTEST_RUN, _MOST_PIECES = 32, 64
Pieces = list[Value]


def in_pieces(program: EdgeProgram) -> EdgeProgram:
    """The same results, for a program of opcodes."""
    values, goals = as_graph(program)
    pieces: dict[Value, Pieces] = {}
    for value in values:
        args = [pieces[arg] for arg in value.args]
        pieces[value] = _split(value, args) or [value.with_args(joined(own, 1) for own in args)]
    return renumbered(
        [goal._replace(values=tuple(joined(pieces[v], 1) for v in goal.values)) for goal in goals]
    )


def _columns(pieces: Pieces, start: int, length: int) -> Pieces:
    found = []
    for piece in pieces:
        first, last = max(start, 0), min(start + length, piece.width)
        if first < last:
            found.append(sliced(piece, 1, first, last - first))
        start -= piece.width
    return found


def _elementwise(value: Value, args: list[Pieces]) -> Pieces | None:
    """`value`'s operation, between every two cuts that any of its args has."""
    cuts = sorted({0, *(end for own in args for end in accumulate(each.width for each in own))})
    runs = [(start, end - start) for start, end in pairwise(cuts)]
    if min(length for _, length in runs) < _SHORTEST_RUN:
        return None
    return [
        Value(value.op, run[1], tuple(_columns(own, *run)[0] for own in args), value.numbers)
        for run in runs
    ]


def _split(value: Value, args: list[Pieces]) -> Pieces | None:
    op, numbers = value.op, value.numbers
    if op in OPERATIONS:
        return _elementwise(value, args)
    if op not in ("slice", "cat", "repeat", "fold", "transpose"):
        return None
    groups, whole = numbers[0], value.args[0].width // numbers[0]
    # Each run is the position of an arg, a start in one of its groups, and a length.
    if op == "slice":
        runs = [(0, numbers[1], value.width // groups)]
    elif op == "cat":
        runs = [(at, 0, arg.width // groups) for at, arg in enumerate(value.args)]
    elif op == "transpose":
        _, a, b, inner = numbers
        runs = [(0, (i * b + j) * inner, inner) for j in range(b) for i in range(a)]
    elif op == "fold":
        runs = [(0, time * numbers[2], numbers[2]) for time in range(numbers[1])]
    elif whole == 1:
        if numbers[1] < _SHORTEST_RUN or groups > _MOST_PIECES:
            return None
        return [repeated(_columns(args[0], at, 1)[0], 1, numbers[1]) for at in range(groups)]
    else:
        runs = [(0, 0, whole)] * numbers[1]
    is_view = groups == 1 and op in ("slice", "cat")
    if not is_view and (
        groups * len(runs) > _MOST_PIECES or min(r[2] for r in runs) < _SHORTEST_RUN
    ):
        return None
    found: Pieces = []
    for group in range(groups):
        parts = [
            _columns(args[at], group * value.args[at].width // groups + start, length)
            for at, start, length in runs
        ]
        while op == "fold" and len(parts) > 1:
            pair, length = [parts.pop(0), parts.pop(0)], numbers[2]
            wholes = joined(pair[0], 1), joined(pair[1], 1)
            parts.insert(0, _elementwise(Value("add", length), pair) or [wholes[0] + wholes[1]])
        found += (piece for part in parts for piece in part)
    return found
