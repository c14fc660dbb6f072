"""Chooses the results of linear layers that a program keeps, so that its gradient can read them."""

from gnnreduce._fusion.graph.derivatives import gradient_of
from gnnreduce._fusion.graph.program import (
    EdgeProgram,
    Goal,
    Instruction,
    cached,
    expanded,
)

# The input's width from which a layer takes about three times as long as writing its result and
# reading it back. Keeping narrower ones would gain little, and multiply a model's memory.
LEAST_KEPT_DEPTH = 256


@cached
def keeping_costly_results(
    program: EdgeProgram, needs: tuple[bool, ...], given: tuple[bool, ...]
) -> tuple[EdgeProgram, EdgeProgram]:
    """The program with a further goal for each kept result, and the one to differentiate. That
    takes those results as further tensors."""
    steps = program.steps
    recalled = {step.args[0] for step in steps if step.op == "recall"}
    costly = [
        at
        for at, (op, _, args, numbers, *_) in enumerate(steps)
        if op == "linear" and at not in recalled
        if steps[args[0]].width // numbers[0] >= LEAST_KEPT_DEPTH and not numbers[2]
    ]
    if not costly:
        return program, program
    tried = _recalling(program, costly, len(needs))
    gradient = gradient_of(tried, needs + (False,) * len(costly), given)
    read = {step.tensor for step in expanded(gradient.program).steps} - {None}
    names = {gradient.tensors[at or 0] for at in read}
    kept = [at for k, at in enumerate(costly, len(needs)) if ("input", k) in names]
    goals = program.goals + tuple(Goal("keep", (at,)) for at in kept)
    return program._replace(goals=goals), _recalling(program, kept, len(needs))


def _recalling(program: EdgeProgram, kept: list[int], first_tensor: int) -> EdgeProgram:
    steps: list[Instruction] = []
    places: list[int] = []
    for at, step in enumerate(program.steps):
        steps.append(step._replace(args=tuple(places[arg] for arg in step.args)))
        if at in kept:
            tensor = first_tensor + kept.index(at)
            steps.append(Instruction("recall", step.width, (len(steps) - 1,), (), tensor, None))
        places.append(len(steps) - 1)
    goals = (
        goal._replace(values=tuple(places[at] for at in goal.values)) for goal in program.goals
    )
    return EdgeProgram(tuple(steps), tuple(goals))
