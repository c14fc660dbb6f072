"""`gnnreduce run`"""

import argparse
import os

from gnnreduce.cli._streams import fail
from gnnreduce.compat import install
from gnnreduce.compat._stand_ins.runner import run_script


def run(args: argparse.Namespace, argv: list[str]) -> int:
    if args.report and not args.accelerate:
        return fail("--report says what --accelerate did; give both, before the script's name")
    if not os.path.exists(args.script):
        return fail(f"{args.script}: no such file", 2)
    if args.accelerate:
        install()  # PyG, which the next line imports, looks for its add-ons only then.
        from gnnreduce.compat._scripts.start import accelerate_script

        accelerate_script(args.report)
    # Taken from argv, because argparse would drop a `--` that is meant for the script.
    run_script(args.script, argv[argv.index(args.script, 1) + 1 :])
    return 0
