"""The counts that `gnnreduce info` prints."""

from typing import Any

import torch
from torch_geometric.data import Data

from gnnreduce.datasets._collection import Collection
from gnnreduce.datasets._request import counted
from gnnreduce.datasets._splits import MASKS

_SHOWN_CLASSES = 8


def summarize(data: Data | Collection) -> dict[str, Any]:
    """Describes a result of `load` in plain values."""
    graphs = data if isinstance(data, Collection) else [data]
    starts = torch.tensor([0] + [graph.num_nodes for graph in graphs]).cumsum(0)
    nodes = int(starts[-1])
    source, target = torch.cat([g.edge_index + starts[i] for i, g in enumerate(graphs)], dim=1)
    loops = int((source == target).sum())
    if data.directed:
        keys = torch.minimum(source, target) * nodes + torch.maximum(source, target)
        pairs = len(keys.unique()) - loops
    else:
        pairs = (len(source) - loops) // 2
    touched = torch.zeros(nodes, dtype=torch.bool)
    touched[source] = touched[target] = True
    first = graphs[0]
    y = torch.cat([g.y for g in graphs]) if first.y is not None else torch.empty(0).long()
    regresses = y.is_floating_point()
    known = y[~y.isnan()].double() if regresses else y[y >= 0]
    sizes = [] if regresses else known.bincount(minlength=len(data.class_names)).tolist()
    has_split = MASKS[0] in first
    return {
        "dataset": data.origin["name"],
        "graphs": len(graphs),
        "nodes": nodes,
        "edges": len(source) if data.directed else pairs + loops,
        "rows": data.origin["rows"],
        "pairs": pairs,
        "self_loops": loops,
        "isolated_nodes": nodes - int(touched.sum()),
        "directed": data.directed,
        "weighted": first.edge_weight is not None,
        "features": 0 if first.x is None else first.x.size(1),
        "edge_features": 0 if first.edge_attr is None else first.edge_attr.shape[1:].numel(),
        "classes": len(data.class_names),
        "class_sizes": dict(zip(data.class_names, sizes, strict=True)),
        "labelled": len(known),
        "task": None if first.y is None else "regress" if regresses else "classify",
        "label_range": _spread(known) if regresses and len(known) else None,
        "id_column": data.encoding["id"],
        "label_column": data.encoding["label"],
        "split": [int(first[mask].sum()) for mask in MASKS] if has_split else None,
        "given_split": data.origin["given_split"],
        "notes": list(data.notes),
    }


def _spread(values: torch.Tensor) -> dict[str, float]:
    return {name: float(getattr(values, name)()) for name in ("min", "mean", "max")}


def aligned(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<16}{text}" for name, text in rows.items() if text)


def describe(summary: dict[str, Any]) -> str:
    def present(key: str, noun: str) -> list[str]:
        return [counted(summary[key], noun)] if summary[key] else []

    kind = ["directed" if summary["directed"] else "undirected"] + ["weighted"] * summary[
        "weighted"
    ]
    sizes = [f"{name!r} {size:,}" for name, size in summary["class_sizes"].items()]
    sizes[_SHOWN_CLASSES:] = ["..."] * (len(sizes) > _SHOWN_CLASSES)
    column = f" in column {summary['label_column']!r}" if summary["label_column"] else ""
    regresses, numbers = summary["task"] == "regress", ""
    if summary["label_range"]:
        numbers = ": {min:.6g} to {max:.6g}, mean {mean:.6g}".format(**summary["label_range"])
    classes = f"{summary['classes']:,}{column}" + f": {', '.join(sizes)}" * bool(sizes)
    split, unlabelled = "", []
    if summary["split"]:
        split = "{:,} training, {:,} validation, {:,} test".format(*summary["split"])
        drawn = " (random)" if regresses else " (random, stratified)"
        split += " (from the data)" if summary["given_split"] else drawn
        if count := summary["nodes"] - summary["labelled"]:
            unlabelled = [f"{count:,} unlabelled"]
    isolated = [f"{summary['isolated_nodes']:,} isolated"] if summary["isolated_nodes"] else []
    edges = [f"{summary['edges']:,}", *kind, *present("self_loops", "self-loop")]
    return aligned(
        {
            "dataset": summary["dataset"],
            "graphs": f"{summary['graphs']:,}" if summary["graphs"] > 1 else "",
            "nodes": ", ".join([f"{summary['nodes']:,}", *isolated, *unlabelled]),
            "edges": ", ".join(edges) + f" ({counted(summary['rows'], 'row')} read)",
            "features": f"{summary['features']:,}",
            "edge features": f"{summary['edge_features']:,}" if summary["edge_features"] else "",
            "classes": "" if regresses else classes,
            "label": f"numbers{column}{numbers}" if regresses else "",
            "split": split,
        }
    )
