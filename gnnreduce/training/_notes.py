"""What a user should know of a training, in words."""

import statistics
from collections import Counter

from torch import Tensor

from gnnreduce.datasets._request import counted, quoted
from gnnreduce.training._candidates import Field, is_too_large_for_structure
from gnnreduce.training._choice import Choice
from gnnreduce.training._settings import WEIGHTED_MODELS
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
_FEW_TEST_EXAMPLES, _HANDFUL = 30, 15
# The lead, in standard errors, that luck gives less than once in a hundred times.
_BEYOND_LUCK = 2.5


def on_the_data(field: Field, splits: list[Tensor], structure: bool | None) -> list[str]:
    """`structure` is as the user gave it."""
    feed, notes = field.candidates[-1].feed, []
    examples, settings = feed.examples, feed.settings
    if field.needs_structure:
        kind = "degree" if examples.collection else "spectral"
        lead = "no features: learning from" if examples.x is None else "added"
        notes.append(f"{lead} {feed.width - examples.features} {kind} features of the structure")
        if settings.model == "mlp":
            notes.append("through these features the MLP sees the graph, so it is no baseline")
    elif structure is None and len(field.candidates) > 1 and is_too_large_for_structure(examples):
        notes.append("the graph is large, so its structure is not tried (see --structure)")
    weight = examples.edge_weight
    if (
        weight is not None
        and not settings.weighted
        and weight.numel()
        and weight.min() != weight.max()
    ):
        usable = settings.model in WEIGHTED_MODELS or len(field.candidates) > 1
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
                f"{subject.format(quoted(rare))} rare, so all classes weigh alike in training "
                "and in the choice of epoch, and the score is balanced accuracy"
            )
    if (tested := sum(int((split == 2).sum()) for split in splits)) < _FEW_TEST_EXAMPLES:
        notes.append(f"the test set has only {counted(tested, 'example')}, so the scores are rough")
    return notes


def on_the_choice(field: Field, choices: list[Choice], kept: Choice, task: Task) -> list[str]:
    """There is a choice for each split. `kept` is that of the model in the result."""
    if len(field.candidates) == 1:
        return []
    names = [candidate.name for candidate in field.candidates]
    scores = {p: task.in_words(merit) for p, merit in kept.merits.items()}
    note = f"chose {names[kept.winner]}, at a validation {METRICS[task.metric]} of "
    note += scores.pop(kept.winner)
    if scores:
        note += "; also tried " + ", ".join(f"{names[p]} ({s})" for p, s in scores.items())
    notes = [f"{note} (see --model)"]
    if len(winners := Counter(names[choice.winner] for choice in choices)) > 1:
        tally = ", ".join(f"{name} in {count}" for name, count in winners.most_common())
        notes.append(f"each fold chose for itself: {tally}")
    if kept.spare is not None and field.structure is not None:
        notes.append(
            f"this model belongs to its graph; on another, predict uses {names[kept.spare]} "
            "without the structure (see --no-structure)"
        )
    return notes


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
