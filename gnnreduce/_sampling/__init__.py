"""Draws neighbourhoods of nodes."""
