"""`gnnreduce store`"""

import argparse
import sys
from pathlib import Path

from gnnreduce.cli._options import given
from gnnreduce.cli._parser import DATA_FLAGS
from gnnreduce.cli._streams import Notes


def run(args: argparse.Namespace, notes: Notes) -> int:
    from gnnreduce.datasets import load, store
    from gnnreduce.datasets._stored.writer import check_free

    check_free(Path(args.folder).expanduser())
    data = load(args.dataset, seed=args.seed, **given(args, DATA_FLAGS))
    store(data, args.folder, parts=args.parts)
    print(f"{notes.lines()}stored the graph in {args.folder}", file=sys.stderr)
    return 0
