"""`gnnreduce info`"""

import argparse
import json

from gnnreduce.cli._options import given
from gnnreduce.cli._parser import DATA_FLAGS
from gnnreduce.cli._streams import Notes


def run(args: argparse.Namespace, notes: Notes) -> int:
    from gnnreduce.datasets import load
    from gnnreduce.datasets._stored.summary import summarize
    from gnnreduce.datasets._summary import describe

    summary = summarize(load(args.dataset, **given(args, DATA_FLAGS)))
    print(json.dumps(summary) if args.json else f"{describe(summary)}\n{notes.lines()}".rstrip())
    return 0
