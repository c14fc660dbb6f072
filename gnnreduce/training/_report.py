"""A training result, as plain values and as text for people."""

from typing import Any

from gnnreduce.datasets._request import counted
from gnnreduce.datasets._summary import aligned
from gnnreduce.training._result import Result


def values(result: Result) -> dict[str, Any]:
    scores = ("test_accuracy", "val_accuracy", "macro_f1", "majority_accuracy")
    return {
        "model": result.classifier.settings["model"],
        **{name: getattr(result, name) for name in (*scores, "test_accuracy_std", "epoch_seconds")},
        "runs": len(result.runs),
        "run_scores": [
            {name: getattr(run, name) for name in (*scores, "best_epoch", "epochs")}
            for run in result.runs
        ],
        "settings": result.classifier.settings,
    }


def _batches(settings: dict[str, Any]) -> str:
    if settings["fanout"] is None:
        return ""
    fanout = ",".join(map(str, settings["fanout"]))
    return f"up to {counted(settings['batch_size'], 'node')}, with a fan-out of {fanout}"


def describe(result: Result) -> str:
    settings, runs = result.classifier.settings, result.runs
    spread = f" ± {100 * result.test_accuracy_std:.1f} over {len(runs)} runs" * (len(runs) > 1)
    epochs = round(sum(run.epochs for run in runs) / len(runs))
    kept = round(sum(run.best_epoch for run in runs) / len(runs))
    layers = counted(settings["layers"], "layer")
    return aligned(
        {
            "model": f"{settings['model']}, {layers} of {settings['hidden']}",
            "batches": _batches(settings),
            "epochs": f"{epochs} at {1000 * result.epoch_seconds:,.1f} ms; kept epoch {kept}"
            + " (means)" * (len(runs) > 1),
            "validation": f"{result.val_accuracy:.1%}",
            "test accuracy": f"{result.test_accuracy:.1%}{spread}",
            "test macro-F1": f"{result.macro_f1:.1%}",
            "majority class": f"{result.majority_accuracy:.1%}",
        }
    )
