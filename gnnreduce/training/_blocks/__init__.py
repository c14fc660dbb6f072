"""Runs a model on a graph that it meets a block at a time."""
