"""The node-link JSON of networkx and D3."""

import json
import warnings
from pathlib import Path
from typing import Any

import networkx as nx

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.networkx import from_networkx, note_odd_nodes, parsing
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request

_ENDS = ("source", "target")


def read_node_link(path: Path, text: bytes, request: Request) -> RawGraph:
    with parsing(path, "JSON"):
        content = json.loads(text)
    content = content if isinstance(content, dict) else {}
    nodes, links = content.get("nodes"), content.get("edges", content.get("links"))
    if not all(
        isinstance(items, list) and all(isinstance(i, dict) for i in items)
        for items in (nodes, links)
    ):
        raise DatasetError(
            f'{path}: is not node-link JSON, with lists of objects under "nodes" and under "edges" '
            'or "links"; write it with networkx.node_link_data, or save the edges as CSV'
        )
    assert nodes is not None and links is not None
    for number, link in enumerate(links, 1):
        if any(link.get(end) in (None, "") for end in _ENDS):
            raise DatasetError(f'{path}: edge {number:,} has no "source" or no "target"')
    ends = [link[end] for link in links for end in _ENDS]
    key = _id_attribute(path, nodes, ends, is_from_networkx="multigraph" in content)
    ids = [_text(node[key], key) for node in nodes] if key else [*map(str, range(len(nodes)))]
    # D3 and early networkx give the position of a node in the list.
    known = set(ids)
    are_positions = all(type(end) is int and 0 <= end < len(ids) for end in ends)
    are_ids = known.issuperset(map(str, ends)) if key == "id" else _lists_all(nodes, key, ends)
    by_position = are_positions and not are_ids
    if by_position and key and not known.isdisjoint(map(str, ends)):
        request.notes.append(
            f"took the ends of the edges in {path.name} as positions in the list of nodes, from 0, "
            f"and not as their {key!r}"
        )
    for link in links:
        for end in _ENDS:
            link[end] = ids[link[end]] if by_position else _name(link[end], key, known)
        link.pop("key", None)  # networkx would overwrite an edge whose key it has seen.
    for node, name in zip(nodes, ids, strict=True):
        node.pop(key, None)
        node["id"] = name
    note_odd_nodes(path, ids, (link[end] for link in links for end in _ENDS), request)
    with parsing(path, "node-link JSON"), warnings.catch_warnings():
        # networkx 3.4 and 3.5 warn that "links" is about to become "edges".
        warnings.simplefilter("ignore", FutureWarning)
        graph = nx.node_link_graph({"nodes": nodes, "links": links, "edges": links}, directed=True)
    return from_networkx(path, graph, content.get("directed") in (True, "true"), request)


def _lists_all(nodes: list[dict[str, Any]], key: str, ends: list[Any]) -> bool:
    """Whether the attribute differs for each node, and holds every end in the end's own type."""
    names = {repr(node[key]) for node in nodes if key in node}
    return len(names) == len(nodes) and names.issuperset(map(repr, ends))


def _id_attribute(
    path: Path, nodes: list[dict[str, Any]], ends: list[Any], is_from_networkx: bool
) -> str:
    """The attribute that names the nodes, or "". networkx lets it have any name."""
    if is_from_networkx and nodes:
        # It writes the id after the attributes, one of which may be called `id` or `name`.
        for key in "id", "name", *reversed(nodes[0]):
            if _lists_all(nodes, key, ends):
                return key
    if any("id" in node for node in nodes):
        for number, node in enumerate(nodes, 1):
            if node.get("id") is None:
                raise DatasetError(f'{path}: node {number:,} has no "id"')
        return "id"
    may_be_positions = all(type(end) is int and 0 <= end < len(nodes) for end in ends)
    for key in ["name", *(nodes[0] if nodes and not may_be_positions else ())]:
        if not all(key in node for node in nodes):
            continue
        names = {_text(node[key], key) for node in nodes}
        if len(names) == len(nodes) and (
            key == "name" or all(_name(end, key, names) in names for end in ends)
        ):
            return key
    return ""


def _name(end: object, key: str, known: set[str]) -> str:
    """The id that an end refers to. In JSON, as in networkx, 1.0 and 1 are one number."""
    name = _text(end, key)
    if name in known or not isinstance(end, int | float):
        return name
    other = name.removesuffix(".0") if isinstance(end, float) else name + ".0"
    return other if other in known else name


def _text(name: object, key: str) -> str:
    """JSON has lists where the graph had tuples, and a node there is (0, 1)."""
    if isinstance(name, dict) and key in name:  # A simulation in D3 puts the node in the link.
        return _text(name[key], key)
    return str(tuple(name) if isinstance(name, list) else name)
