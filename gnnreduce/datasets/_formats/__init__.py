"""A reader for each format of a graph."""
