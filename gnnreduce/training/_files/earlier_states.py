"""Migrates the resume files of earlier versions. Such a run ends as it would have: uncalibrated."""

from typing import Any

from gnnreduce.training._plan import (
    Candidate,
    TrainingRequest,
    candidate_for,
    is_too_large_for_structure,
)
from gnnreduce.training._tasks.scores import with_later_scores

# Version 2 did not add the structure to more features than this, unless it was asked to.
_MOST_JOINED_CELLS = 100_000_000


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It had one candidate, which every split that was begun has therefore chosen."""
    splits = state["identity"]["folds"] or 1
    return {
        **state,
        "finished": [with_later_scores(run) for run in state["finished"]],
        "choices": [(0, None, {})] * min(len(state["finished"]), splits),
        "spares": {},
        "finalists": [0],
        "fits": {0: {name: state[name] for name in ("history", "weights", "optimizer", "random")}},
    }


def from_version_2(
    state: dict[str, Any], request: TrainingRequest, planned: list[Candidate]
) -> dict[str, Any]:
    """It chose one candidate, and knew them only by their positions in its own plan."""
    candidates = planned if request.model is not None else _plan_of_version_2(request)
    epochs = [candidate.settings.epochs for candidate in candidates]
    chosen, best = state["choices"], state["best"]
    choices = [
        (
            {winner: epochs[winner]},
            [spare] if split in state["spares"] else [],
            {position: (merit, -merit) for position, merit in merits.items()},
        )
        for split, (winner, spare, merits) in enumerate(chosen)
    ]
    if best is not None:
        job, weights = best
        best = job, {chosen[job % (state["identity"]["folds"] or 1)][0]: weights}
    return {
        **state,
        "candidates": [(vars(each.settings), *each[1:]) for each in candidates],
        "choices": choices,
        "spares": {split: {chosen[split][1]: each} for split, each in state["spares"].items()},
        "best": best,
        "fits": {p: {**fit, "kept": fit["weights"]} for p, fit in state["fits"].items()},
        "lasts": {position: epochs[position] for position in state["finalists"]},
    }


def _plan_of_version_2(request: TrainingRequest) -> list[Candidate]:
    examples = request.examples
    other = "appnp" if request.overrides["weighted"] else "gin" if examples.collection else "sage"
    plan = [] if examples.x is None else [("gcn", True, False), (other, True, False)]
    both = [("gcn", True, True), (other, True, True)]
    if request.needs_structure:
        plan += both
    elif request.structure is None and not is_too_large_for_structure(examples):
        is_small = examples.nodes * examples.features <= _MOST_JOINED_CELLS
        plan += both * (is_small and not examples.is_bag_of_words)
        plan += [(other, False, True)] * (not examples.collection)
    return [candidate_for(request, *each, {}) for each in plan]
