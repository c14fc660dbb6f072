"""Graphs from files, folders, known names and seeded generators, and samples of them."""

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._generators import block_model, power_law
from gnnreduce.datasets._load import load
from gnnreduce.datasets._sampling import NeighborLoader
from gnnreduce.datasets._stored.writer import store

__all__ = ["DatasetError", "NeighborLoader", "block_model", "load", "power_law", "store"]
