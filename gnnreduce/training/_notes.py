"""What a user should know of a training, in words."""

import statistics
from collections import Counter
from collections.abc import Iterable

from torch import Tensor

from gnnreduce.datasets._request import counted, quoted
from gnnreduce.training._candidates import Field
from gnnreduce.training._choice import Choice
from gnnreduce.training._edge_features import weights_differ
from gnnreduce.training._feeds.examples import DEGREE_FEATURES
from gnnreduce.training._plan import is_too_large_for_structure
from gnnreduce.training._settings import PROPAGATION, WEIGHTED_MODELS
from gnnreduce.training._tasks.classification import rare_classes
from gnnreduce.training._tasks.scores import Run
from gnnreduce.training._tasks.task import Task, lead_over_shuffles

METRICS = {
    "test_accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "test_mae": "MAE",
}
BASELINES = {
    "majority_class": "the majority class",
    "median": "the median",
    "mean": "the mean",
    "label_propagation": "label propagation",
    "mlp_without_edges": "an MLP without edges",
}
_LISTED = 5
_FEW_TEST_EXAMPLES, _HANDFUL = 30, 15
# The lead, in standard errors, that luck gives less than once in a hundred times.
_BEYOND_LUCK = 2.5


def on_the_data(field: Field, splits: list[Tensor]) -> list[str]:
    request, notes = field.request, []
    examples, settings = request.examples, field.candidates[0].settings
    if request.needs_structure and settings.model != PROPAGATION:
        kind = "degree" if examples.collection else "spectral"
        width = DEGREE_FEATURES if field.structure is None else field.structure.width
        lead = "no features: learning from" if examples.x is None else "added"
        notes.append(f"{lead} {width} {kind} features of the structure")
        if request.model == "mlp":
            notes.append("through these features the MLP sees the graph, so it is no baseline")
    elif (
        request.structure is request.model is None
        and not any(candidate.has_structure for candidate in field.candidates)
        and is_too_large_for_structure(examples)
    ):
        notes.append("the graph is large, so its structure is not tried (see --structure)")
    if request.model is not None and request.effort != "normal":
        notes.append("a named model is trained as it is, so --effort has no effect")
    are_features = field.edge_encoder is not None and field.edge_encoder.has_weight
    if not settings.weighted and not are_features and weights_differ(examples):
        usable = settings.model in (*WEIGHTED_MODELS, PROPAGATION)
        notes.append("the edge weights are not used" + " (see --weighted)" * usable)
    if examples.task == "classify":
        trained, scored = (examples.y[part] for part in (splits[0] == 0, splits[0] > 0))
        if unseen := sorted(set(scored.unique().tolist()) - set(trained.unique().tolist())):
            names = quoted(examples.class_names[number] for number in unseen)
            notes.append(f"no training example has the class {names}, so it cannot be learned")
        rare = [examples.class_names[number] for number in rare_classes(trained)]
        if settings.balanced:
            subject = "the class {} is" if len(rare) == 1 else "the classes {} are"
            notes.append(
                f"{subject.format(quoted(rare))} rare, so the score is balanced accuracy, and a "
                "prediction may favour a rare class over a likelier one"
            )
    if (tested := sum(int((split == 2).sum()) for split in splits)) < _FEW_TEST_EXAMPLES:
        notes.append(f"the test set has only {counted(tested, 'example')}, so the scores are rough")
    return notes


def on_the_choice(
    field: Field, choices: list[Choice], split: Tensor, number: int, task: Task, run: Run
) -> list[str]:
    """There is a choice for each split. The result has that of split `number`, made in `run`."""
    if len(field.candidates) == 1:
        return []

    def named(members: Iterable[int]) -> str:
        *most, last = map(field.name, members)
        return f"the average of {', '.join(most)} and {last}" if most else last

    kept, metric = choices[number], METRICS[task.metric]
    others = {p: merit for p, (merit, _) in kept.scores.items() if [p] != list(kept.members)}
    note = f"chose {named(kept.members)}, at a validation {metric} of {task.in_words(run._merit)}"
    if others:
        listed = [f"{field.name(p)} ({task.in_words(merit)})" for p, merit in others.items()]
        rest = f" and {len(listed) - _LISTED} more" * (len(listed) > _LISTED)
        note += f"; also tried {', '.join(listed[:_LISTED])}{rest}"
    notes = [f"{note} (see --model and --effort)"]
    rival = max(others, key=others.__getitem__, default=None)
    shown = None if rival is None else task.in_words(others[rival])
    if rival is not None and others[rival] > run._merit and shown != task.in_words(run._merit):
        checked = counted(int((split == 1).sum()), "validation example")
        reason = _reason(field, kept, rival, checked, task)
        notes.append(f"{field.name(rival)} scored higher ({shown}), but {reason}")
    if len(winners := Counter(named(choice.members) for choice in choices)) > 1:
        tally = "; ".join(f"{name} in {count}" for name, count in winners.most_common())
        notes.append(f"each fold chose for itself: {tally}")
    if kept.spare:
        notes.append(
            f"this model belongs to its graph; on another, predict uses {named(kept.spare)} "
            "without the structure (see --no-structure)"
        )
    return notes


def _reason(field: Field, kept: Choice, rival: int, checked: str, task: Task) -> str:
    """Why a candidate with a better headline score was not chosen."""
    error, has_structure = kept.scores[rival][1], field.candidates[rival].has_structure
    if field.request.needs_structure and not has_structure:
        return "--structure asks for the structure"
    if kept.is_tie:
        return f"{checked} cannot tell most of the candidates apart, so that may be luck"
    if task.by_loss and error >= kept.error:
        return (
            f"the choice goes by the loss, which is steadier on {checked}, and its loss is higher "
            f"({error:.3f} against {kept.error:.3f})"
        )
    if has_structure and not any(field.candidates[p].has_structure for p in kept.members):
        return (
            "the structure is taken only for a gain that is both sizeable and beyond luck, and "
            f"{checked} do not show one (see --structure)"
        )
    return "that was before its decision rule was fitted, which spares the common classes"


def verdict(
    task: Task, runs: list[Run], merits: dict[str, float], sets: int, outputs: Tensor, y: Tensor
) -> list[str]:
    """Says so if the test score does not beat the baselines, of which a constant is the first.

    The runs were scored on `sets` test sets. `outputs` and `y` are those of one of them.
    """
    score = statistics.fmean(getattr(run, task.metric) for run in runs)
    ours = -score if task.name == "regress" else score
    # Equal counts of hits may differ in their last bits.
    unbeaten = [name for name, merit in merits.items() if ours <= merit + 1e-9 * abs(merit)]
    words = {name: f"{BASELINES[name]} ({task.in_words(m)})" for name, m in merits.items()}
    constant, notes = next(iter(merits)), []
    luck = _BEYOND_LUCK * statistics.fmean(run._chance for run in runs) / sets**0.5
    if constant in unbeaten or ours - merits[constant] <= luck:
        near = f"the model ({task.in_words(ours)}) is no better than {words[constant]}"
        # Of a handful of examples, even all right is hardly beyond luck.
        if lead_over_shuffles(task, outputs, y) <= (_BEYOND_LUCK if len(y) >= _HANDFUL else 1):
            notes.append(f"nothing was learnt that the test set can show: {near}, but for chance")
        elif constant not in unbeaten and len(y) * sets >= _FEW_TEST_EXAMPLES:
            notes.append(f"the model's lead over {words[constant]} is within the test set's noise")
    if len(unbeaten) == len(merits):
        notes.append("the model beats none of the baselines")
    elif unbeaten:
        notes.append(f"the model does not beat {' or '.join(words[name] for name in unbeaten)}")
    return notes
