"""Chooses among the candidates. All that it knows of them is how they do on the validation set."""

from collections.abc import Callable
from typing import NamedTuple

from gnnreduce.training._candidates import Field
from gnnreduce.training._loop import Fit
from gnnreduce.training._tasks.task import lead

# With Adam at its usual rate, a model has by then most of what it will learn.
_TRIAL_STEPS = 20
# A collection's small batches are noisy, and its rate is lower.
_TRIAL_EPOCHS_OF_GRAPHS = 6
# In standard errors: the lead after a trial that earns full training, and the lead that is clear.
_PROMISING, _CLEAR = 1.0, 2.0


class Choice(NamedTuple):
    """Candidates by their positions in the field."""

    winner: int
    # The best one without the structure, if the winner has it.
    spare: int | None
    # For each that was tried, its best mean merit on the validation set.
    merits: dict[int, float]


def search(
    field: Field, fits: dict[int, Fit], advance: Callable[[int, int], None], trained_on: int
) -> None:
    """Tries the candidates briefly, and trains the best with and without the structure in full.

    `advance(candidate, epoch)` brings `fits[candidate]` up to that epoch. Decisions rest on the
    first epochs alone, so that a resumed search, whose fits are further on, takes the same road.
    """
    candidates = field.candidates
    feed = candidates[0].feed
    brief = -(-_TRIAL_STEPS // feed.steps_per_epoch(trained_on))
    if feed.examples.collection:
        brief = max(brief, _TRIAL_EPOCHS_OF_GRAPHS)
    brief = min(brief, -(-feed.settings.epochs // 3))

    def best_in_trial(positions: list[int]) -> int:
        for position in positions:
            advance(position, brief)
        return max(positions, key=lambda p: max(e.rank for e in fits[p].history.epochs[:brief]))

    def finish(position: int) -> None:
        advance(position, candidates[position].feed.settings.epochs)

    plain = [p for p, each in enumerate(candidates) if not each.has_structure]
    structural = [p for p, each in enumerate(candidates) if each.has_structure]
    if not plain or not structural:
        finish(best_in_trial(plain or structural))
        return
    first = best_in_trial(plain)
    if not field.needs_structure:  # With the same layers, a gain is the structure's own.
        model = candidates[first].feed.settings.model
        structural = [p for p in structural if candidates[p].feed.settings.model == model]
    second = best_in_trial(structural)
    # Either is past its trial only if the comparison was made before a break.
    if len(fits[second].history.epochs) > brief or (
        len(fits[first].history.epochs) <= brief
        and (field.needs_structure or _leads(fits[second], fits[first], _PROMISING))
    ):
        finish(second)
    finish(first)


def choose(field: Field, fits: dict[int, Fit]) -> Choice:
    """The best so far. A model of the structure belongs to its graph, so it must clearly lead."""
    tried = {p: fit.best_epoch for p, fit in fits.items() if fit.history.best is not None}

    def best(has_structure: bool) -> int | None:
        kind = [p for p in tried if field.candidates[p].has_structure == has_structure]
        return max(kind, key=lambda p: tried[p].rank, default=None)

    plain, structural = best(False), best(True)
    merits = {p: epoch.val_merit for p, epoch in tried.items()}
    if structural is not None and (
        plain is None or field.needs_structure or _leads(fits[structural], fits[plain], _CLEAR)
    ):
        return Choice(structural, plain, merits)
    assert plain is not None
    return Choice(plain, None, merits)


def _leads(ours: Fit, theirs: Fit, errors: float) -> bool:
    least = ours.task.least_gain(theirs.best_epoch.val_merit)
    if ours.best_epoch.val_merit < theirs.best_epoch.val_merit + least:
        return False
    gain, error = lead(ours.val_merits(), theirs.val_merits())
    return gain > errors * error
