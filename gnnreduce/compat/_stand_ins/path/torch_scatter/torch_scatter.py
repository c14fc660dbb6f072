"""Puts gnnreduce's stand-in in the place of this module."""

from gnnreduce.compat._stand_ins import torch_scatter

torch_scatter.install()
