"""Readouts, and pooling that makes a graph smaller."""
