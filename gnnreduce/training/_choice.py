"""Chooses among the candidates. All that it knows of them is how they do on the validation set."""

from typing import NamedTuple

from torch import Tensor

from gnnreduce.training._candidates import Field
from gnnreduce.training._loop import Fit
from gnnreduce.training._settings import PROPAGATION
from gnnreduce.training._tasks.task import lead

# In standard errors, the lead that is clear.
_CLEAR = 2.0
# The best so many candidates may be averaged. Among more, some would help by luck.
_POOL = 8


class Choice(NamedTuple):
    """Candidates by their positions in the field."""

    # Those whose predictions are averaged, each with the epochs that a later run may give it.
    members: dict[int, int]
    # The same without the structure, if a member has it.
    spare: list[int]
    # For each that was tried, its mean merit and mean error on the validation set.
    scores: dict[int, tuple[float, float]]
    # The mean error of the members' average.
    error: float = 0.0
    # Whether the validation set could not tell most of the candidates apart.
    is_tie: bool = False


def choose(field: Field, fits: dict[int, Fit], most: int) -> Choice:
    """Averages up to `most`. The structure ties a model to its graph, so it must clearly help."""
    tried = [position for position, fit in fits.items() if fit.history.best is not None]
    tried.sort(key=lambda p: fits[p].history.rank(fits[p].best_epoch), reverse=True)
    if len(fits) == 1:
        return Choice({tried[0]: field.candidates[tried[0]].settings.epochs}, [], {})
    first = fits[tried[0]]
    task, y = first.task, first.feed.y[first.val].cpu()
    raw = {p: fits[p].feed.outputs(fits[p].best_model(), fits[p].val) for p in tried}
    calibrations = {p: task.calibration(outputs, y) for p, outputs in raw.items()}
    ties: list[set[int]] = []

    def errors(members: list[int]) -> Tensor:
        if len(members) == 1:
            return task.errors(raw[members[0]], y, calibrations[members[0]])
        mean = task.average([calibrations[p](raw[p]) for p in members])
        return task.errors(mean, y, task.calibration_of_mean(mean, y))

    def tied(pool: list[int]) -> list[int]:
        """The first few in the plan of those that are level with the best, if most of them are.

        The best has then won by luck, as the most flexible models do on a small validation set.
        """
        leads = {p: lead(-errors(pool[:1]), -errors([p])) for p in pool}
        level = sorted(p for p, (gain, error) in leads.items() if gain <= _CLEAR * error)
        return level[:most] if most > 1 and len(level) > max(len(pool) / 2, most) else []

    def grown(pool: list[int]) -> list[int]:
        """With no tie, forward selection (Caruana et al., 2004) from the first of the pool."""
        if members := tied(pool):
            ties.append(set(members))
            return members
        members = pool[:1]
        while len(members) < min(most, len(pool)):
            larger = [[*members, p] for p in pool[:_POOL] if p not in members]
            best = min([members, *larger], key=lambda each: float(errors(each).mean()))
            if best is members:
                break
            members = best
        return members

    plain = grown([p for p in tried if not field.candidates[p].has_structure])
    structural = [p for p in tried if field.candidates[p].has_structure]
    is_demanded = bool(structural) and (field.request.needs_structure or not plain)
    members = grown(structural if is_demanded else tried)
    spare = []
    if set(members) & set(structural) and plain and not is_demanded:
        gain, error = lead(-errors(members), -errors(plain))
        least = task.least_gain(float(errors(plain).mean()))
        if gain < least or gain <= _CLEAR * error:
            members = plain
    if set(members) & set(structural) and not field.request.examples.collection:
        spare = plain
    # A network comes first, as the result shows the first member's settings and learning curves.
    members.sort(key=lambda p: field.candidates[p].settings.model == PROPAGATION)
    return Choice(
        {p: fits[p].epochs_to_repeat for p in members},
        spare,
        {p: (fits[p].best_epoch.val_merit, float(errors([p]).mean())) for p in tried},
        float(errors(members).mean()),
        set(members) in ties,
    )
