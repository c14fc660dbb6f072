"""Puts gnnreduce's stand-in in the place of this module."""

from gnnreduce.compat._stand_ins import pyg_lib

pyg_lib.install()
