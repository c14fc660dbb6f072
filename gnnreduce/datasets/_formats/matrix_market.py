"""Matrix Market files. The entry in row i and column j is an edge from i to j."""

import io
import re
from pathlib import Path

import numpy as np

from gnnreduce.datasets._files import DatasetError, check_declared_nodes
from gnnreduce.datasets._formats.numeric_text import read_numbers, to_positions
from gnnreduce.datasets._raw import RawGraph, between, numbered_ids
from gnnreduce.datasets._request import Request, quoted

_BANNER = re.compile(
    r"%+\s*matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern)\s+"
    r"(general|symmetric|skew-symmetric)\b"
)


def read_matrix_market(path: Path, text: bytes, request: Request) -> RawGraph:
    # SciPy's reader allocates what the header claims, and refuses the common slips below.
    stream = io.BytesIO(text)
    lines = ((n, line.decode().strip()) for n, line in enumerate(stream, 1) if line.strip())
    number, line = next(lines)
    banner = _BANNER.match(line.lower())
    if banner is None:
        raise DatasetError(
            f"{path}, line {number}: expected the Matrix Market header of a real, integer or "
            f"pattern matrix, found {quoted([line])}"
        )
    layout, field, symmetry = banner.groups()
    number, line = next((pair for pair in lines if not pair[1].startswith("%")), (number, ""))
    expected = 3 if layout == "coordinate" else 2
    if not re.fullmatch(r"\s+".join(["[0-9]{1,30}"] * expected), line):
        raise DatasetError(f"{path}, line {number}: expected the size, found {quoted([line])}")
    height, width, *declared = map(int, line.split())
    if symmetry != "general" and height != width:
        raise DatasetError(f"{path}: a {symmetry} matrix cannot be {height:,} × {width:,}")
    entries = read_numbers(path, stream.read(), number + 1, separators=b"")

    skew = symmetry == "skew-symmetric"
    stored = height * width if symmetry == "general" else height * (height + 1) // 2 - skew * height
    count = declared[0] if declared else stored
    if len(entries) != count:
        raise DatasetError(
            f"{path}: declares {count:,} entries but holds {len(entries):,}; "
            "it is truncated or its header is wrong"
        )
    check_declared_nodes(path, max(height, width), count)
    if not count:
        raise DatasetError(f"{path}: lists no edges")
    if entries.shape[1] not in ((2, 3) if declared else (1,)):
        raise DatasetError(f"{path}: its entries have {entries.shape[1]} numbers each")
    if declared:
        source = to_positions(path, entries[:, 0], height, 1, "row")
        target = to_positions(path, entries[:, 1], width, 1, "column")
        weight = entries[:, 2] if entries.shape[1] == 3 else None
        if (weight is None) != (field == "pattern"):
            request.notes.append(
                f"{path.name} says {field} but has {'no ' if weight is None else ''}values"
            )
    else:
        # Dense values run down the columns, over the lower triangle if there is a symmetry.
        present = np.flatnonzero(entries)
        if symmetry == "general":
            target, source = np.divmod(present, height)
        else:
            target, source = (index[present] for index in np.triu_indices(height, int(skew)))
        weight = entries[present, 0]
    if skew:
        source, target = np.append(source, target), np.append(target, source)
        weight = None if weight is None else np.append(weight, -weight)

    bipartite = request.two_kinds()
    if bipartite is None and height != width:
        # A slip in real files: the header of an edge list, which counts nodes and then edges.
        bipartite = not (
            width == count and (source < target).all() and target.max(initial=0) < height
        )
        if not bipartite:
            request.notes.append(
                f"{path.name} declares {height:,} × {width:,}, which seem to be its nodes and "
                "edges; pass --bipartite if its rows and columns are different nodes"
            )
            width = height
    if not bipartite:
        ids = numbered_ids(max(height, width), 1)
        return RawGraph(ids, source, target, weight, symmetry != "symmetric")
    if symmetry == "symmetric":
        off = source != target
        source, target = np.append(source, target[off]), np.append(target, source[off])
        weight = None if weight is None else np.append(weight, weight[off])
    request.notes.append(
        f"{path.name} is {height:,} × {width:,}, and its rows and columns are different nodes"
    )
    return between(numbered_ids(height, 1), numbered_ids(width, 1), source, target, weight)
