"""The counts of a stored graph, without reading its edges."""

import copy
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from gnnreduce.datasets import _summary
from gnnreduce.datasets._collection import Collection
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._splits import MASKS
from gnnreduce.datasets._stored.reader import stored_facts


def summarize(data: Data | Collection) -> dict[str, Any]:
    """Describes any result of `load` in plain values."""
    if isinstance(data, Collection) or (facts := stored_facts(data)) is None:
        return _summary.summarize(data)
    nodes = copy.copy(data)
    nodes.edge_index = data.edge_index[:, :0]
    # `store` takes any `Data`, which need not have all that a reader gives.
    nodes.encoding = {"id": None, "label": None, **getattr(data, "encoding", {})}
    if data.x is not None:
        nodes.x = data.x.unsqueeze(-1).flatten(1)
    nodes.y = _labels(data)
    if not all(mask in data for mask in MASKS):
        nodes.train_mask = None
    pairs = None if data.directed else (data.num_edges - facts.self_loops) // 2
    return {
        **_summary.summarize(nodes),
        "edges": data.num_edges if pairs is None else pairs + facts.self_loops,
        "pairs": pairs,
        "self_loops": facts.self_loops,
        "isolated_nodes": facts.isolated_nodes,
        "parts": len(facts.part_starts) - 1,
    }


def _labels(data: Data) -> Tensor | None:
    """The class or the number of each node, if `y` holds that."""
    y, count = data.y, len(data.class_names)
    if y is None or y.numel() != data.num_nodes or y.is_floating_point() == bool(count):
        return None
    if y.is_floating_point():
        return y.flatten()
    if (y.long() >= count).any():
        raise DatasetError(
            f"{data.origin['name']}: y holds {int(y.max())}, but the graph has {count} class names"
        )
    return y.flatten().long()
