"""Decides whether a program is worth fusing on a GPU, by counting its bytes and its launches."""

from gnnreduce._fusion.graph.program import EdgeProgram, cached

# torch launches nothing for these, and its next step reads what is behind them.
_VIEWS = frozenset(("slice", "repeat", "transpose", "alias", "detach", "tap"))
_SHARED = frozenset(("constant", "number", "shared"))
# Beside the pass itself: a fill and a merge for each node's result, and a merge for each total.
_LAUNCHES = {"keep": 0, "sum all": 1, "outer": 1, "sum": 2, "moments": 5}
_LAUNCHES_OF_AN_EXTREME = 4


@cached
def is_worth_fusing(program: EdgeProgram) -> bool:
    """Whether it moves at most half of torch's bytes for each edge, in at most twice its launches.

    The nodes' tables count for neither, as both read them alike.
    """
    steps, goals = program
    stored: list[int] = []  # the numbers that torch has in memory for each step's row
    theirs = launches = 0
    for op, width, args, *_ in steps:
        if op in _VIEWS:
            stored.append(min(width, stored[args[0]]))
            continue
        stored.append(0 if op in _SHARED else width)
        if op != "edge" and op not in _SHARED:
            theirs, launches = theirs + width + sum(stored[arg] for arg in args), launches + 1
    ours = sum(step.width for step in steps if step.op == "edge")
    for kind, values, *_ in goals:
        if kind == "keep":
            ours += steps[values[0]].width
        elif kind == "moments":  # torch's gradient of a variance takes five more passes.
            theirs, launches = theirs + 6 * sum(stored[at] for at in values), launches + 6
        else:  # torch makes a result of zeros first, and a min or max then finds its winners.
            theirs += sum(stored[at] for at in values) * (1 if kind in _LAUNCHES else 2)
            launches += 2
    if any(step.op == "linear" and step.numbers[2] for step in steps):
        theirs //= 2  # Its numbers have 16 bits, and ours 32.
    our_launches = 1 + sum(_LAUNCHES.get(goal.kind, _LAUNCHES_OF_AN_EXTREME) for goal in goals)
    return 2 * ours <= theirs and our_launches <= 2 * launches
