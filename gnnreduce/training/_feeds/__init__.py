"""Serves the examples to a model, a step at a time."""
