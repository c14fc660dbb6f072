"""`gnnreduce predict`"""

import argparse
import sys

from gnnreduce.cli._options import check_options, given
from gnnreduce.cli._parser import DATA_FLAGS
from gnnreduce.cli._streams import Notes, configure_stdout


def run(args: argparse.Namespace, notes: Notes) -> int:
    check_options(args)
    from gnnreduce.datasets import load
    from gnnreduce.training import Classifier, write_predictions
    from gnnreduce.training._files.predictions import to_csv

    classifier = Classifier.load(args.checkpoint)
    encodings = classifier.encoding or {}, (classifier.encoding or {}).get("edges") or {}
    used = {column["name"] for each in encodings for column in each.get("columns", ())}
    if ignored := used.intersection(args.ignore or ()):
        raise ValueError(f"--ignore {min(ignored)}: the model was trained on that column")
    if args.task not in (None, classifier.task):
        raise ValueError(f"--task {args.task}: the model was trained to {classifier.task}")
    if args.directed not in (None, classifier.directed):
        kind = "a directed" if classifier.directed else "an undirected"
        notes.held.append(f"the model was trained on {kind} graph, and this one is not")
    options = {"directed": classifier.directed, **given(args, DATA_FLAGS)}
    data = load(args.dataset, encoding=classifier.encoding, **options)
    predictions, embeddings = classifier._predict_and_embed(
        data, args.device, embeds=bool(args.embeddings)
    )
    if args.embeddings:
        write_predictions(embeddings, args.embeddings)
    if args.predictions:
        write_predictions(predictions, args.predictions)
        print(f"wrote {len(predictions):,} predictions to {args.predictions}", file=sys.stderr)
    else:
        configure_stdout(encoding="utf-8")
        print(to_csv(predictions), end="")
    print(notes.lines(), end="", file=sys.stderr)
    return 0
