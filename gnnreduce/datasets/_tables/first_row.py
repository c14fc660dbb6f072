"""First rows that are not what they seem: column numbers, counts, or a header one cell short."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import quoted
from gnnreduce.datasets._tables.delimited import Delimited
from gnnreduce.datasets._tables.integer_columns import PLAIN_INTEGER
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, as_text

# Fewer fractions than this below a whole number may be chance.
_MANY_ROWS = 10
# Ids that start this far above 1 make a lone edge from 0 to 1 doubtful.
_DISTANT_ID = 10


def holds(columns: list[pa.ChunkedArray], cell: str) -> bool:
    """Whether a plainly written integer is in any of the columns."""
    return any(
        pc.index(as_text(part), cell).as_py() >= 0
        if part.type == pa.string()
        else int(cell) <= pc.max(part).as_py() and pc.index(part, int(cell)).as_py() >= 0
        for column in columns
        for part in (column[:1000], column)
        if len(part)
    )


def is_numbering(row: list[str]) -> bool:
    """Whether the row is what pandas writes above columns that have no names."""
    return len(row) > 1 and row == [str(i) for i in range(len(row))]


def is_unlike_the_rest(parsed: Delimited) -> bool:
    """Whether a first row of integers stands above a column that has none."""
    for column in parsed.body.columns:
        cells = [cell for cell in as_text(column[:200]).to_pylist() if cell]
        telling = len(cells) >= _MANY_ROWS or (cells and not any(map(looks_numeric, cells)))
        if telling and not any(re.fullmatch(r"[-+]?\d+", cell) for cell in cells):
            return True
    return False


def counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def shared(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(1, len(one | other))


def may_name_rows(parsed: Delimited) -> bool:
    """Whether the file is as R's `write.table` leaves it: no name above the names of the rows."""
    body = parsed.body
    if (
        not parsed.is_short
        or not len(body)
        or pc.count_distinct(body.columns[0]).as_py() < len(body)
    ):
        return False
    # R quotes numbers only where they are names.
    if not parsed.is_quoted and any(map(looks_numeric, parsed.first_row)):
        return False
    return bool(pc.any(pc.not_equal(as_text(body.columns[-1]), "")).as_py())


def names_its_edges(parsed: Delimited) -> bool:
    """Whether a short header of an edge list lacks its first name, and not its last."""
    if not may_name_rows(parsed) or len(parsed.first_row) < 3:
        return False
    first, second, third = (
        as_text(column[:5000]).to_pylist() for column in parsed.body.columns[:3]
    )
    if parsed.is_quoted or not all(map(str.isdecimal, first)):
        return parsed.is_quoted
    if not any(map(looks_numeric, second)) and not any(map(looks_numeric, third)):
        return True
    if counts_rows(first) and shared({*second}, {*third}) > shared({*first}, {*second}):
        return True
    raise DatasetError(
        f"{parsed.body.path}, {parsed.body.locate(0)}: the header has one name fewer than the rows "
        "have cells, so the first cell may name the row, as in R; give the positions of the ends, "
        "as in --source 2 --target 3"
    )


def what_precedes_edges(parsed: Delimited, nodes: Sequence[Table]) -> str | None:
    """What the first row of an edge list is, if it holds integers and yet is no edge."""
    if not len(parsed.body):
        return None
    if is_numbering(parsed.first_row) and _is_numbering_of_edges(parsed, nodes):
        return "column numbers"
    return "the counts of nodes and edges" if _is_count_line(parsed) else None


def _unsure(parsed: Delimited, other: str) -> DatasetError:
    return DatasetError(
        f"{parsed.body.path}, {parsed.body.locate(0)}: {quoted(filter(None, parsed.first_row))} "
        f"may be {other} or an edge; pass --header to skip it, or --no-header"
    )


def _is_numbering_of_edges(parsed: Delimited, nodes: Sequence[Table]) -> bool:
    if is_unlike_the_rest(parsed):
        return True
    ends = parsed.body.columns[:2]
    if holds(ends, "0") or holds(ends, "1"):
        return False
    listed = [table.columns[0] for table in nodes]
    if holds(listed, "0") or holds(listed, "1"):
        return False
    if any(holds(ends, str(near)) for near in range(2, _DISTANT_ID)):
        return False
    raise _unsure(parsed, "column numbers")


def _is_count_line(parsed: Delimited) -> bool:
    nodes, edges, *others = parsed.first_row
    if edges != str(len(parsed.body)) or any(others) or not PLAIN_INTEGER.fullmatch(nodes):
        return False
    ends = [chunk for column in parsed.body.columns[:2] for chunk in as_text(column).chunks]
    ids = set(pc.unique(pa.chunked_array(ends)).to_pylist())
    # Nodes without edges count too, and then only the largest id bounds the count.
    largest = max(map(int, ids)) if all(map(PLAIN_INTEGER.fullmatch, ids)) else None
    exact = int(nodes) == len(ids) or (largest is not None and int(nodes) - largest in (0, 1))
    if edges not in ids:
        return exact or int(nodes) > (len(ids) if largest is None else largest)
    if exact:
        raise _unsure(parsed, "the counts of nodes and edges")
    return False
