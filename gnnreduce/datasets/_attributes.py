"""Tells what each attribute of a graph is about: its nodes, its edges, or pairs of nodes."""

import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._stored.names import Names
from gnnreduce.ops import Graph

# A `square` has a row for each node and as many columns, and its name does not say what they are.
Kind = Literal["node", "edge", "pairs", "square"]

# A graph may have as many features or classes as nodes.
_NEITHER = {"edge_index", "class_names", "feature_names", "edge_feature_names", "notes"}
# What PyG's datasets and ours call values of the nodes.
_OF_NODES = {"x", "y", "pos", "batch", "feat", "tf", "n_id", "train_mask", "val_mask", "test_mask"}
_FEATURE_WORDS = {"x", "feat", "feats", "feature", "features", "emb", "embedding", "embeddings"}


def attribute_kinds(
    data: Data, is_wanted: Callable[[Any], bool] = lambda _: True
) -> dict[str, Kind]:
    """Attributes of the graph as a whole are left out. Raises if one could be of nodes or edges."""
    if data.x is not None and data.x.shape[0] != data.num_nodes:
        raise ValueError(
            f"data.x has {data.x.shape[0]} rows; expected {data.num_nodes}, one a node"
        )
    kinds = {
        name: _kind(data, name, value)
        for name, value in data.to_dict().items()
        if name not in _NEITHER and is_wanted(value)
    }
    return {name: kind for name, kind in kinds.items() if kind is not None}


def square_error(name: str, nodes: int) -> DatasetError:
    return DatasetError(
        f"data.{name} is ambiguous: it has {nodes:,} rows and columns, as many as there are nodes; "
        f"call it node_{name} if its columns are features, or adj_{name} if they are nodes"
    )


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_adjacency(name: str) -> bool:
    return not {"adj", "adjacency"}.isdisjoint(words_of(name))


def _kind(data: Data, name: str, value: Any) -> Kind | None:
    nodes, edges, named = data.num_nodes, data.edge_index.shape[1], _named_kind(name)
    if isinstance(value, Names):
        return "node"
    if isinstance(value, Graph):
        return "pairs" if value.num_sources == value.num_targets == nodes else None
    shape = _shape(value)
    if shape[:2] == (nodes, nodes) and named is None and nodes > 1:
        if is_adjacency(name):
            return "pairs"
        if _FEATURE_WORDS.isdisjoint(words_of(name)):
            return "square" if is_dense(value) else "pairs"
    if not shape or sp.issparse(value) or isinstance(value, SparseTensor):
        return None
    if not isinstance(dim := data.__cat_dim__(name, value), int):
        return None
    rows = shape[dim]
    if rows != nodes or rows != edges:
        return "node" if rows == nodes else "edge" if rows == edges else None
    if type(data).is_node_attr is not Data.is_node_attr:
        return "node" if data.is_node_attr(name) else "edge"
    if type(data).is_edge_attr is not Data.is_edge_attr:
        return "edge" if data.is_edge_attr(name) else "node"
    if named is None and rows:
        raise DatasetError(
            f"data.{name} is ambiguous: it has {rows:,} rows, and the graph has as many nodes and "
            f"as many edges; call it node_{name} or edge_{name}"
        )
    return named or "node"


def _named_kind(name: str) -> Kind | None:
    """By the first of the words `node` and `edge`. There is none in `knowledge`."""
    if name in _OF_NODES or name == "e_id":
        return "edge" if name == "e_id" else "node"
    for word in words_of(name):
        if word in ("node", "nodes", "edge", "edges"):
            return "node" if word.startswith("node") else "edge"
    return None


def is_dense(value: Any) -> bool:
    return isinstance(value, np.ndarray) or getattr(value, "layout", None) == torch.strided


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, Tensor | np.ndarray) or sp.issparse(value):
        return tuple(value.shape)
    if isinstance(value, SparseTensor):
        return tuple(value.sizes())
    return (len(value),) if isinstance(value, list | tuple) else ()
