"""Draws neighbourhoods of nodes."""

from gnnreduce._sampling.incoming import EVERY_EDGE, Incoming, Sample, build_plan_ahead, take_rows

__all__ = ["EVERY_EDGE", "Incoming", "Sample", "build_plan_ahead", "take_rows"]
