"""Puts gnnreduce's stand-in in the place of this module."""

from gnnreduce.compat._stand_ins.torch_sparse import package

package.install()
