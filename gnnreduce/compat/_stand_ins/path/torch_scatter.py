"""Puts gnnreduce's stand-in in the place of this module."""

from gnnreduce.compat import install

install()
