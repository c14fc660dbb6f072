"""`gnnreduce run`"""

import argparse
import os

from gnnreduce.cli._streams import fail
from gnnreduce.compat._stand_ins.runner import run_script


def run(args: argparse.Namespace, argv: list[str]) -> int:
    if not os.path.exists(args.script):
        return fail(f"{args.script}: no such file", 2)
    # Taken from argv, because argparse would drop a `--` that is meant for the script.
    run_script(args.script, argv[argv.index(args.script, 1) + 1 :])
    return 0
