"""GML, read by networkx after the repairs that real files need."""

import re
from pathlib import Path

import networkx as nx

from gnnreduce.datasets._formats.networkx import from_networkx, parsing
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request

_TOKEN = re.compile(
    r'"[^"]*"|#[^\n]*|\b(directed|multigraph)\s+(\d+)|\bgraph\s*\[|[][]'
    r"|(?<![\w.])(?P<digits>\d+)(?=[eE][-+]?\d)|\b(?P<special>NaN|Inf)\b"
)


def read_gml(path: Path, text: bytes, request: Request) -> RawGraph:
    directed, depth = False, 0

    def repair(match: re.Match[str]) -> str:
        nonlocal directed, depth
        # igraph writes 2e-05, which networkx would take for 2 and an attribute `e` of -5.
        if match["digits"]:
            return match[0] + ".0"
        if match["special"]:
            return match[0].upper()
        if not match[0].startswith(('"', "#")):
            depth += match[0].endswith("[") - (match[0] == "]")
        if depth == 1 and match[0].startswith("graph"):
            return match[0] + " multigraph 1 directed 1 "
        if depth == 1 and match[1]:  # Deeper down, these are attributes of a node or an edge.
            directed |= match[1] == "directed" and match[2] != "0"
            return ""
        return match[0]

    with parsing(path, "GML"):
        graph = nx.parse_gml(_TOKEN.sub(repair, text.decode()), label=None)
    # GML numbers its nodes, and keeps the names that people know in `label`.
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    if len(set(labels.values())) == len(graph) and (request.label or "").lower() != "label":
        graph = nx.relabel_nodes(graph, labels)
        for _, attributes in graph.nodes(data=True):
            del attributes["label"]
    return from_networkx(path, graph, directed, request)
