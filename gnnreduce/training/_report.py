"""A training result, as plain values and as text for people."""

from typing import Any

from gnnreduce.datasets._request import counted
from gnnreduce.datasets._summary import aligned
from gnnreduce.training._notes import BASELINES, METRICS
from gnnreduce.training._result import Result
from gnnreduce.training._settings import PROPAGATION
from gnnreduce.training._tasks.regression import rounded
from gnnreduce.training._tasks.scores import SCORES, deviation

_LISTED_CLASSES, _WIDEST_NAME = 50, 40
_TITLES = {
    "balanced_accuracy": "test balanced",
    "auc": "test AUC",
    "test_accuracy": "test accuracy",
    "macro_f1": "test macro-F1",
    "test_mae": "test MAE",
    "test_rmse": "test RMSE",
    "test_r2": "test R²",
}


def _given(record: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(record, name)) is not None}


def values(result: Result) -> dict[str, Any]:
    classifier = result.classifier
    return {
        "model": classifier.settings["model"],
        "structure": classifier.uses_structure,
        "task": classifier.task,
        **_given(result, "metric", *SCORES, "test_accuracy_std", "baselines", "per_class"),
        "epoch_seconds": result.epoch_seconds,
        "runs": len(result.runs),
        "run_scores": [_given(run, *SCORES, "best_epoch", "epochs") for run in result.runs],
        "settings": classifier.settings,
        "members": classifier.members,
    }


def _batches(settings: dict[str, Any]) -> str:
    if settings["fanout"] is None or settings["model"] == PROPAGATION:
        return ""
    fanout = ",".join(map(str, settings["fanout"]))
    return f"up to {counted(settings['batch_size'], 'node')}, with a fan-out of {fanout}"


def _model(settings: dict[str, Any]) -> str:
    if settings["model"] == PROPAGATION:
        return f"label propagation, {counted(settings['layers'], 'hop')}"
    layers = counted(settings["layers"], f"{settings['conv'] or ''} layer".strip())
    return f"{settings['model']}, {layers} of {settings['hidden']}"


def _shown(name: str, score: float) -> str:
    if name in ("test_mae", "test_rmse"):
        return rounded(score)
    return f"{score:.3f}" if name in ("auc", "test_r2") else f"{score:.1%}"


def _scores(result: Result) -> dict[str, str]:
    """The headline first."""
    metric, runs = result.metric, result.runs
    rows = {name: _shown(name, score) for name, score in _given(result, metric, *_TITLES).items()}
    if len(runs) > 1:
        spread = _shown(metric, deviation([getattr(run, metric) for run in runs]))
        rows[metric] += f" ± {spread.rstrip('%')} over {len(runs)} runs"
    if "balanced_accuracy" in rows:
        rows["balanced_accuracy"] += " (balanced accuracy: the mean recall of the classes)"
    return {_TITLES[name]: text for name, text in rows.items()}


def _classes(per_class: dict[str, dict[str, Any]]) -> list[str]:
    largest = sorted(per_class, key=lambda name: -per_class[name]["support"])[:_LISTED_CLASSES]
    width = min(max(15, *(len(repr(name)) for name in largest)), _WIDEST_NAME)
    lines = [f"{'class':<{width}} precision  recall  tested"]
    for name in filter(set(largest).__contains__, per_class):
        precision, recall, support = per_class[name].values()
        shares = ["-" if share is None else f"{share:.1%}" for share in (precision, recall)]
        lines.append(f"{name!r:<{width}} {shares[0]:>9} {shares[1]:>7} {support:>7,}")
    if rest := len(per_class) - len(largest):
        lines.append(f"and {rest:,} more (see --json)")
    return lines


def describe(result: Result) -> str:
    settings, runs, metric = result.classifier.settings, result.runs, result.metric
    epochs = round(sum(run.epochs for run in runs) / len(runs))
    kept = round(sum(run.best_epoch for run in runs) / len(runs))
    members = result.classifier.members
    model = "; ".join(map(_model, members))
    model = f"the average of {model}" if len(members) > 1 else model
    structure = ", with the structure" if len(members) == 1 else "; the structure is used"
    head = {
        "model": model + structure * result.classifier.uses_structure,
        "batches": _batches(settings),
        "epochs": f"{epochs} at {1000 * result.epoch_seconds:,.1f} ms; kept epoch {kept}"
        + " (means)" * (len(runs) > 1),
        "validation": f"{_shown(metric, result.val_score)} {METRICS[metric]}",
        **_scores(result),
    }
    lines = [aligned(head), "", f"{'baseline':<20}test {METRICS[metric]}"]
    for name, score in result.baselines.items():
        title = BASELINES[name].removeprefix("the ").removeprefix("an ")
        lines.append(f"{title:<20}{_shown(metric, score)}")
    if result.per_class is not None:
        lines += ["", *_classes(result.per_class)]
    return "\n".join(lines)
