"""GraphML and GEXF, read by networkx after the repairs that real files need."""

import io
import re
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._formats.networkx import from_networkx, note_odd_nodes, parsing
from gnnreduce.datasets._raw import RawGraph
from gnnreduce.datasets._request import Request

_NAMESPACES = {
    "graphml": "http://graphml.graphdrawing.org/xmlns",
    "gexf": "http://www.gexf.net/1.2draft",
}
# networkx converts these. Every other type is left as text, which a table is made of anyway.
_TYPES = ("boolean", "int", "integer", "long", "float", "double")
# GEXF 1.0 abbreviates the type of an edge.
_ARCS = ("directed", "dir", "true", "1")


def read_xml(path: Path, text: bytes, request: Request) -> RawGraph:
    if b"<!ENTITY" in text:
        raise DatasetError(f"{path}: defines XML entities, which can expand without bound")
    with parsing(path, "XML"):
        # The text is UTF-8 by now, whatever it declares.
        root = ElementTree.fromstring(re.sub(rb"\A\s*<\?xml[^>]*>", b"", text))
    kind = root.tag.rpartition("}")[2]
    if kind not in _NAMESPACES:
        raise DatasetError(f"{path}: is XML with the root <{kind}>, not GraphML or GEXF")
    with parsing(path, "GraphML" if kind == "graphml" else "GEXF"):
        directed = _repair(path, root, kind, request)
        defaults = _graphml_defaults(root) if kind == "graphml" else _gexf_defaults(root)
        document = io.BytesIO(ElementTree.tostring(root))
        if kind == "graphml":
            graph = nx.read_graphml(document, force_multigraph=True)
        else:
            graph = nx.read_gexf(document)
    for owner, items in (("node", graph.nodes), ("edge", graph.edges)):
        for *_, attributes in items(data=True):
            for name, value in defaults[owner].items():
                attributes.setdefault(name, value)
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

    default_name, own_name = (
        ("edgedefault", "directed") if kind == "graphml" else ("defaultedgetype", "type")
    )
    default = graph.get(default_name, "undirected")
    graph.set(default_name, "directed")
    edges = list(graph.iter("edge"))
    is_arc = [edge.attrib.pop(own_name, default).strip().lower() in _ARCS for edge in edges]
    directed = any(is_arc)
    for number, (edge, arc) in enumerate(zip(edges, is_arc, strict=True)):
        ends = edge.attrib["source"], edge.attrib["target"]
        edge.set("id", str(number))
        if "cardinal" in edge.attrib:  # GEXF 1.0 has this in place of a weight.
            edge.attrib.setdefault("weight", edge.attrib["cardinal"])
        if directed and not arc and ends[0] != ends[1] and request.directed is not False:
            back = {**edge.attrib, "id": f"{number} back", "source": ends[1], "target": ends[0]}
            holder = graph if kind == "graphml" else graph.findall("edges")[0]
            ElementTree.SubElement(holder, "edge", back).extend(edge)
    note_odd_nodes(
        path,
        [node.attrib["id"] for node in graph.iter("node")],
        (edge.attrib[end] for edge in edges for end in ("source", "target")),
        request,
    )
    return directed


def _repair_type(declaration: ElementTree.Element, key: str) -> object:
    """Gives an attribute a type that networkx knows, and takes out its default, if it has one."""
    kind = declaration.get(key, "string").lower()
    declaration.set(key, kind if kind in _TYPES else "string")
    default = (declaration.findtext("default") or "").strip()
    declaration[:] = []
    if kind == "boolean" and default:
        return default.lower() in ("true", "1")
    return default or None


def _graphml_defaults(root: ElementTree.Element) -> dict[str, dict[str, object]]:
    defaults: dict[str, dict[str, object]] = {"node": {}, "edge": {}}
    for key in root.findall("key"):
        if "yfiles.type" in key.attrib:
            continue
        name = key.attrib.setdefault("attr.name", key.attrib["id"])
        if (default := _repair_type(key, "attr.type")) is not None:
            for owner, values in defaults.items():
                if key.get("for", "all") in (owner, "all"):
                    values[name] = default
    return defaults


def _gexf_defaults(root: ElementTree.Element) -> dict[str, dict[str, object]]:
    """Also rewrites what networkx does not know of the older and the newer versions."""
    defaults: dict[str, dict[str, object]] = {"node": {}, "edge": {}}
    root.findall("graph")[0].set("timeformat", "date")  # Which networkx leaves as text.
    for value in root.iter("attvalue"):
        value.attrib.setdefault("for", value.get("id", ""))
    _declare_attributes(root.findall("graph")[0])
    timed = {
        v.get("for") for v in root.iter("attvalue") if v.attrib.keys() - {"for", "id", "value"}
    }
    for group in root.iter("attributes"):
        if timed.isdisjoint(attribute.get("id") for attribute in group):
            group.set("mode", "static")
        for attribute in group.findall("attribute"):
            name = attribute.attrib.setdefault("title", attribute.attrib["id"])
            if (default := _repair_type(attribute, "type")) is not None:
                defaults[group.attrib["class"]][name] = default
    return defaults


def _declare_attributes(graph: ElementTree.Element) -> None:
    """Gephi reads a value whose attribute is given by its title, or was never declared."""
    for owner in "node", "edge":
        declared = graph.findall(f"attributes[@class='{owner}']/attribute")
        ids = {
            a.attrib[key]: a.attrib["id"] for key in ("title", "id") for a in declared if a.get(key)
        }
        added = ElementTree.SubElement(graph, "attributes", {"class": owner})
        for value in graph.iterfind(f".//{owner}/attvalues/attvalue"):
            if (key := value.attrib["for"]) not in ids:
                ids[key] = ElementTree.SubElement(added, "attribute", id=key).attrib["id"]
            value.set("for", ids[key])
