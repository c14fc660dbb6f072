"""Graphs on disk that are mapped into memory, and not read."""
