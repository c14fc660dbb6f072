"""GraphML, GEXF and GML, read by networkx after the repairs that real files need."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pyarrow as pa

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request, counted, quoted
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table

_NAMESPACES = {
    "graphml": "http://graphml.graphdrawing.org/xmlns",
    "gexf": "http://www.gexf.net/1.2draft",
}
_GML_TOKEN = re.compile(r'"[^"]*"|#[^\n]*|\b(directed|multigraph)\s+(\d+)|\bgraph\s*\[|[][]')


@contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except DatasetError:
        raise
    except Exception as error:  # networkx lets KeyError, TypeError and others through.
        raise DatasetError(f"{path}: malformed or truncated {kind}: {error}") from error


def read_xml(path: Path, text: bytes, request: Request) -> RawGraph:
    if b"<!ENTITY" in text:
        raise DatasetError(f"{path}: defines XML entities, which can expand without bound")
    with _parsing(path, "XML"):
        # The text is UTF-8 by now, whatever it declares.
        root = ElementTree.fromstring(re.sub(rb"\A\s*<\?xml[^>]*>", b"", text))
    kind = root.tag.rpartition("}")[2]
    if kind not in _NAMESPACES:
        raise DatasetError(f"{path}: is XML with the root <{kind}>, not GraphML or GEXF")
    with _parsing(path, "GraphML" if kind == "graphml" else "GEXF"):
        directed = _repair(path, root, kind, request)
        document = io.BytesIO(ElementTree.tostring(root))
        if kind == "graphml":
            graph = nx.read_graphml(document, force_multigraph=True)
            for _, attributes in graph.nodes(data=True):
                for name, value in graph.graph["node_default"].items():
                    attributes.setdefault(name, value)
            for *_, attributes in graph.edges(data=True):
                for name, value in graph.graph["edge_default"].items():
                    attributes.setdefault(name, value)
        else:
            graph = nx.read_gexf(document)
    return from_networkx(path, graph, directed, request)


def _repair(path: Path, root: ElementTree.Element, kind: str, request: Request) -> bool:
    """Makes every edge a separate arc in the one namespace that networkx accepts.

    Returns whether the file has directed edges.
    """
    own = root.tag[: -len(kind)]
    for parent in root.iter():
        # Other namespaces hold drawing instructions.
        parent[:] = [child for child in parent if child.tag.rpartition("}")[0] == own[:-1]]
        parent.tag = parent.tag[len(own) :]
    root.set("xmlns", _NAMESPACES[kind])
    if len(root.findall("graph")) != 1 or len(list(root.iter("graph"))) != 1:
        raise DatasetError(f"{path}: must hold exactly one <graph>")
    graph = root.findall("graph")[0]
    ids = Counter(node.attrib["id"] for node in graph.iter("node"))
    if repeated := [name for name, count in ids.items() if count > 1]:
        request.notes.append(f"merged the duplicate nodes in {path.name}: {quoted(repeated)}")

    default_name, own_name = (
        ("edgedefault", "directed") if kind == "graphml" else ("defaultedgetype", "type")
    )
    default = graph.get(default_name, "undirected")
    graph.set(default_name, "directed")
    edges = list(graph.iter("edge"))
    is_arc = [edge.attrib.pop(own_name, default) in ("directed", "true") for edge in edges]
    directed = any(is_arc)
    for number, (edge, arc) in enumerate(zip(edges, is_arc, strict=True)):
        ends = edge.attrib["source"], edge.attrib["target"]
        edge.set("id", str(number))
        if directed and not arc and ends[0] != ends[1] and request.directed is not False:
            back = {**edge.attrib, "id": f"{number} back", "source": ends[1], "target": ends[0]}
            holder = graph if kind == "graphml" else graph.findall("edges")[0]
            ElementTree.SubElement(holder, "edge", back).extend(edge)
    ends_listed = (edge.attrib[end] for edge in edges for end in ("source", "target"))
    if undeclared := sorted({name for name in ends_listed if name not in ids}):
        request.notes.append(
            f"kept {counted(len(undeclared), 'node')} that only the edges of {path.name} name: "
            + quoted(undeclared)
        )
    return directed


def read_gml(path: Path, text: bytes, request: Request) -> RawGraph:
    directed, depth = False, 0

    def repair(match: re.Match[str]) -> str:
        nonlocal directed, depth
        if not match[0].startswith(('"', "#")):
            depth += match[0].endswith("[") - (match[0] == "]")
        if depth == 1 and match[0].startswith("graph"):
            return match[0] + " multigraph 1 directed 1 "
        if depth == 1 and match[1]:  # Deeper down, these are attributes of a node or an edge.
            directed |= match[1] == "directed" and match[2] != "0"
            return ""
        return match[0]

    with _parsing(path, "GML"):
        graph = nx.parse_gml(_GML_TOKEN.sub(repair, text.decode()), label=None)
    # GML numbers its nodes, and keeps the names that people know in `label`.
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    if len(set(labels.values())) == len(graph) and (request.label or "").lower() != "label":
        graph = nx.relabel_nodes(graph, labels)
        for _, attributes in graph.nodes(data=True):
            del attributes["label"]
    return from_networkx(path, graph, directed, request)


def from_networkx(path: Path, graph: nx.Graph, directed: bool, request: Request) -> RawGraph:
    if not len(graph):
        raise DatasetError(f"{path}: lists no nodes")
    position = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    source, target = (np.array([position[e[end]] for e in edges], np.int64) for end in (0, 1))

    present = dict.fromkeys(name for *_, attributes in edges for name in attributes)
    usual = [name for name in present if name == request.remembered("weight")]
    usual += [
        name
        for name in present
        if name.lower() in ("weight", "value")
        and any(looks_numeric(str(attributes.get(name))) for *_, attributes in edges)
    ]
    name, weight = request.weight or next(iter(usual), None), None
    if name is not None:
        if name not in present:
            raise DatasetError(f"{path}: no edge has the attribute {name!r} for --weight")
        with _parsing(path, f"edge attribute {name!r}"):
            weight = np.array([float(attributes.get(name, 1)) for *_, attributes in edges])
            if not np.isfinite(weight).all():
                raise ValueError("a weight is not finite")
    # networkx makes attributes of an edge's id and its caption.
    if unused := [other for other in present if other not in (name, "id", "label", "networkx_key")]:
        request.notes.append(
            f"{path.name} has {counted(len(unused), 'unused edge attribute')}: {quoted(unused, 6)}"
        )

    rows = [attributes for _, attributes in graph.nodes(data=True)]
    names = [
        name
        for name in dict.fromkeys(name for row in rows for name in row)
        if not any(isinstance(row.get(name), dict | list) for row in rows)
    ]
    columns = [
        pa.chunked_array([["" if row.get(n) is None else str(row[n]).strip() for row in rows]])
        for n in names
    ]
    ids = pa.array([str(node) for node in graph])
    table = Table(path, names, columns, lambda row: f"node {quoted([ids[row]])}", request.decimal)
    return RawGraph(ids, source, target, weight, directed, table if names else None)
