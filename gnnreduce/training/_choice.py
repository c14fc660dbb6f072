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
# A model without the structure stops after so many epochs, if it trails by so many least gains.
_EPOCHS_TO_CATCH_UP, _HOPELESS = 150, 10


class Choice(NamedTuple):
    """Candidates by their positions in the field."""

    winner: int
    # The best one without the structure, if the winner has it.
    spare: int | None
    # For each that was tried, its best mean merit on the validation set.
    merits: dict[int, float]


def finalists(field: Field, trial: Callable[[int, int], Fit], trained_on: int) -> list[int]:
    """The one or two candidates that earn full training.

    `trial(candidate, epochs)` gives that candidate's fit after so many epochs.
    """
    candidates = field.candidates
    feed = candidates[0].feed
    brief = -(-_TRIAL_STEPS // feed.steps_per_epoch(trained_on))
    if feed.examples.collection:
        brief = max(brief, _TRIAL_EPOCHS_OF_GRAPHS)
    brief = min(brief, -(-feed.settings.epochs // 3))
    fits: dict[int, Fit] = {}

    def ranked(positions: list[int]) -> list[int]:
        fits.update({position: trial(position, brief) for position in positions})
        return sorted(positions, key=lambda p: fits[p].best_epoch.rank, reverse=True)

    plain = ranked([p for p, each in enumerate(candidates) if not each.has_structure])
    structural = [p for p, each in enumerate(candidates) if each.has_structure]
    if plain and not field.needs_structure:  # The features keep the layers that suit them.
        model = candidates[plain[0]].feed.settings.model
        structural = [
            p
            for p in structural
            if not candidates[p].has_features or candidates[p].feed.settings.model == model
        ]
    structural = ranked(structural)
    if (
        plain
        and structural
        and (field.needs_structure or _leads(fits[structural[0]], fits[plain[0]], _PROMISING))
    ):
        return [structural[0], plain[0]]
    # A trial also rewards a quick start, so it settles only what is not close.
    first, second = (plain or structural)[:2]
    return [first] if _leads(fits[first], fits[second], _CLEAR) else [first, second]


def train_in_full(field: Field, chosen: list[int], advance: Callable[[int, int], Fit]) -> None:
    """`advance` is as `trial` for `finalists`, which gave `chosen`."""
    first = field.candidates[chosen[0]]
    leader = advance(chosen[0], first.feed.settings.epochs)
    for position in chosen[1:]:
        candidate = field.candidates[position]
        if first.has_structure and not candidate.has_structure:
            # On features that say little, the loss creeps down for as long as it is let.
            enough = max(len(leader.history.epochs), _EPOCHS_TO_CATCH_UP)
            fit = advance(position, min(enough, candidate.feed.settings.epochs))
            merit = fit.best_epoch.val_merit
            gap = leader.best_epoch.val_merit - merit
            # It is further on only if it passed this point before a break.
            if len(fit.history.epochs) <= enough and gap > _HOPELESS * fit.task.least_gain(merit):
                continue
        advance(position, candidate.feed.settings.epochs)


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
