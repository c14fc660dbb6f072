"""Finds neighbours among points."""
