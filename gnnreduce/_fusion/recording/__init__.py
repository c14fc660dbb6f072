"""Runs the code of a model on deferred tensors, and records what it does with them."""
