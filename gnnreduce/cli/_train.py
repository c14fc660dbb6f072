"""`gnnreduce train`"""

import argparse
import json
import os
from contextlib import suppress
from typing import Any

from gnnreduce.cli._options import check_options, given, is_distributed, is_first
from gnnreduce.cli._parser import DATA_FLAGS, TRAINING_FLAGS
from gnnreduce.cli._streams import INTERRUPTED, Notes


def run(args: argparse.Namespace, notes: Notes) -> int:
    if is_first():
        check_options(args)
    from gnnreduce.datasets import load
    from gnnreduce.datasets._stored.summary import summarize
    from gnnreduce.datasets._summary import describe
    from gnnreduce.training import TrainingInterrupted, _report, train

    data = load(args.dataset, seed=args.seed, **given(args, DATA_FLAGS))
    options = {**given(args, TRAINING_FLAGS), "task": args.task, "distributed": is_distributed()}
    graph: Any = data if hasattr(data, "x") else data[0]
    if args.structure is False and graph.x is graph.edge_attr is graph.edge_weight is None:
        raise ValueError("--no-structure leaves nothing to learn from, as the data has no features")
    if not is_first():
        # At any other status, torchrun would end the first process while it writes.
        with suppress(TrainingInterrupted):
            train(data, **options)
        return 0
    summary = summarize(data)
    if args.folds:
        summary["split"] = None
    if not args.json:
        print(f"{describe(summary)}\n{notes.lines()}", end="", flush=True)
    interrupted = False
    try:
        result = train(data, progress=True, **options)
    except TrainingInterrupted as stop:
        result, interrupted = stop.result, True
        notes.held.append(result.notes[-1])
    try:
        _write_outputs(args, data, result, interrupted, notes)
    finally:  # The scores are worth having even if a disk is full.
        if args.json:
            processes = int(os.environ["WORLD_SIZE"]) if is_distributed() else 1
            outcome = {"processes": processes, "interrupted": interrupted, "notes": notes.held}
            print(json.dumps({**summary, **_report.values(result), **outcome}))
        else:
            print(notes.lines() + _report.describe(result))
    return INTERRUPTED if interrupted else 0


def _write_outputs(
    args: argparse.Namespace, data: Any, result: Any, interrupted: bool, notes: Notes
) -> None:
    """Tries every output, and then raises the first failure."""
    from gnnreduce.training import write_predictions
    from gnnreduce.training._files.writing import beside

    writers = {
        "save": result.classifier.save,
        "predictions": lambda path: write_predictions(result.predictions, path),
        "embeddings": lambda path: write_predictions(
            result.classifier.embed(data, device=args.device), path
        ),
        "plot": result.plot,
    }
    failures = []
    for flag, name in given(args, writers).items():
        # What a finished run wrote is worth more than what half of this one gives.
        spare = beside(name, "interrupted") if interrupted else None
        try:
            writers[flag](spare or name)
        except (OSError, ValueError) as error:
            failures.append(error)
        else:
            notes.held += [f"kept the earlier {name}, and wrote {spare}"] if spare else []
    if failures:
        raise failures[0]
