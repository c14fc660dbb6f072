"""Gives gnnreduce's operators to code that imports torch_cluster."""

try:
    from gnnreduce.compat._stand_ins import torch_cluster
except ModuleNotFoundError as error:
    raise ImportError(f"this torch_cluster is a stand-in that needs gnnreduce: {error}") from error

torch_cluster.install()
