"""Whole training scripts, plain against accelerated. Run `python -m benchmarks.scripts --help`."""
