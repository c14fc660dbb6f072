"""Draws neighbourhoods of nodes."""

# ruff: noqa: F401
from gnnreduce._sampling.incoming import EVERY_EDGE, Incoming, Sample, build_plan_ahead, take_rows
