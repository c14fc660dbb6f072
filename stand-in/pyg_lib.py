"""Gives gnnreduce's operators to code that imports pyg_lib."""

try:
    from gnnreduce.compat._stand_ins import pyg_lib
except ModuleNotFoundError as error:
    raise ImportError(f"this pyg_lib is a stand-in that needs gnnreduce: {error}") from error

pyg_lib.install()
