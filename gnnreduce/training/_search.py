"""Successive halving: all candidates train briefly, and only the better ones go on.

Each decision reads only the epochs that the search has itself asked for so far. A resumed search
therefore starts again from the top, finds the work done, and decides as it did before.
"""

import math
from collections.abc import Callable

from gnnreduce.training._candidates import Field
from gnnreduce.training._loop import Fit
from gnnreduce.training._plan import epochs_in, work_of
from gnnreduce.training._work import EFFORT

# However little of the budget is left, the leader may train so many epochs, and the best candidate
# without the structure half as many.
_LEADER_EPOCHS = 200
_NEXT_TO_NOTHING = 0.005
_WORST = -math.inf, -math.inf

# `advance(candidate, last, stage)` trains up to the epoch `last`. `stage` is for the progress bar.
Advance = Callable[[int, int, str], Fit]


def search(field: Field, advance: Advance) -> None:
    """Trains the candidates as far as their validation scores and the budget allow."""
    request, candidates = field.request, field.candidates
    effort = EFFORT[request.effort]
    work = [work_of(request, candidate) for candidate in candidates]
    done, ranks, stopped = dict.fromkeys(range(len(work)), 0), {}, set()

    def go_on(position: int, last: int, stage: str) -> None:
        last = min(last, candidates[position].settings.epochs)
        fit = advance(position, last, stage)
        done[position] = min(len(fit.history.epochs), last)
        ranks[position] = max(map(fit.history.rank, fit.history.epochs[:last]), default=_WORST)
        if done[position] < last or last == candidates[position].settings.epochs:
            stopped.add(position)

    def ranked(positions: list[int]) -> list[int]:
        return sorted(positions, key=ranks.__getitem__, reverse=True)

    def leaders() -> list[int]:
        """The best, and the best without the structure, which serves for other graphs."""
        order = ranked(list(done))
        plain = [p for p in order if not candidates[p].has_structure]
        demanded = [p for p in order if candidates[p].has_structure and request.needs_structure]
        return list(dict.fromkeys([(demanded or order)[0], *plain[:1]]))

    alive = list(done)
    for number, (steps, share) in enumerate(effort.rounds):
        most = (number + 1) / (len(effort.rounds) + 1) if number else 1 / 3
        lasts = {p: epochs_in(request, candidates[p], steps, most) for p in alive}
        if number:
            left, kept = share * effort.budget, leaders()
            better_half = max(-(-len(alive) // 2), effort.finalists)
            for place, position in enumerate(ranked(alive)):
                cost = (
                    (lasts[position] - done[position]) * work[position] * (position not in stopped)
                )
                # Some models start slowly, so one that costs next to nothing is given its chance.
                is_wanted = place < better_half or cost <= _NEXT_TO_NOTHING * effort.budget
                if position in kept or (is_wanted and cost <= left):
                    left, kept = left - cost, [*kept, position]
            alive = [position for position in alive if position in kept]
        for place, position in enumerate(alive, 1):
            stage = f"round {number + 1}/{len(effort.rounds) + 1}, {place}/{len(alive)}"
            go_on(position, lasts[position], stage)

    first, best = leaders(), ranked(alive)[: effort.finalists]
    finalists, rounds = list(dict.fromkeys([first[0], *best, *first])), len(effort.rounds) + 1
    for place, position in enumerate(finalists, 1):
        left = effort.budget - sum(done[p] * work[p] for p in done)
        # One that is only here to serve for other graphs gets no more than its least.
        is_contender = position in (first[0], *best)
        last = done[position] + int(max(left, 0) / work[position]) * is_contender
        if position in first:
            last = max(last, _LEADER_EPOCHS // (1 + first.index(position)))
        go_on(position, last, f"round {rounds}/{rounds}, {place}/{len(finalists)}")
