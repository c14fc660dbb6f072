"""Whole public models, plain against accelerated. Run `python -m benchmarks.models --help`."""
