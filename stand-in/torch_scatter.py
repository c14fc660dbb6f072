"""Gives gnnreduce's operators to code that imports torch_scatter."""

try:
    from gnnreduce.compat._stand_ins import torch_scatter
except ModuleNotFoundError as error:
    raise ImportError(f"this torch_scatter is a stand-in that needs gnnreduce: {error}") from error

torch_scatter.install()
