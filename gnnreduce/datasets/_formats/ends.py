"""Which columns of an edge list hold the ends, and whether they hold two kinds of node."""

import re

import pyarrow.compute as pc

from gnnreduce.datasets._attributes import words_of
from gnnreduce.datasets._files import DatasetError
from gnnreduce.datasets._request import Request, quoted
from gnnreduce.datasets._tables.first_row import counts_rows, shared
from gnnreduce.datasets._tables.neo4j import marked_ends
from gnnreduce.datasets._tables.numbers import looks_numeric
from gnnreduce.datasets._tables.table import Table, are_dates, as_text, plain_name

_ROLE = "(node|vertex|user)?(id|name)?"
_SOURCE = f"(id|node)?(source|src|from|origin|sender|start|follower|citing){_ROLE}"
_TARGET = (
    f"(id|node)?(target|tgt|dst|dest|destination|to|receiver|recipient|end|followee|cited){_ROLE}"
)
WEIGHTS = ("weight", "weights", "edgeweight", "w", "value", "count", "strength", "rating")
_RELATIONS = (
    "relation",
    "relationid",
    "relationship",
    "rel",
    "predicate",
    "interaction",
    "edgetype",
)
_BOOKKEEPING = ("", "unnamed0", "index", "id", "edgeid", "time", "timestamp", "date")
OTHERS = (*_BOOKKEEPING, "type", "label", *_RELATIONS)
# The ends of a knowledge graph's triples. Without a relation, these words mean other things.
_TRIPLES = (("head(id|entity)?", "tail(id|entity)?"), ("subj(ect)?(id)?", "obj(ect)?(id)?"))
# Words that say which end a column holds, and nothing of what its nodes are.
_PLACE = re.compile(
    "source|src|from|origin|start|target|tgt|dst|dest|destination|to|end|first|second|left|right"
    "|head|tail|in|out|id|idx|index|name|node|vertex|col|column|."
)
# Words for a node by its tie to another of its own kind.
_TIE = re.compile(
    "(friend|follow|neighbo|parent|child|manager|boss|supervisor|contact|other|peer|partner|alter"
    "|ego|sender|receiver|recipient|calle|paye|ment(or|ee)|trust[eo]|cit(ing|ed)|winner|loser"
    "|predecessor|successor|coauthor).*"
)


def ends_by_name(names: list[str]) -> tuple[int, int] | None:
    plain = [plain_name(name) for name in names]
    if marked := marked_ends(names):
        return marked
    if "".join(plain) in ("hrt", "spo") and len(plain) == 3:
        return 0, 2
    triples = () if set(plain).isdisjoint(_RELATIONS) else _TRIPLES
    for source, target in (("source", "target"), ("from", "to"), (_SOURCE, _TARGET), *triples):
        sources = [i for i, name in enumerate(plain) if re.fullmatch(source, name)]
        targets = [i for i, name in enumerate(plain) if re.fullmatch(target, name)]
        if len(sources) == len(targets) == 1:
            return sources[0], targets[0]
    return None


def numbered_pair(names: list[str]) -> tuple[int, int] | None:
    """Two columns named like `id_1` and `id_2`, or `userA` and `userB`."""
    plain = {plain_name(name): i for i, name in enumerate(names)}
    pairs = [
        (i, plain[name[:-1] + second])
        for name, i in plain.items()
        for first, second in ("12", "ab", "uv", "ij")
        if name.endswith(first) and name[:-1] + second in plain and not name.isdigit()
    ]
    return pairs[0] if len(pairs) == 1 else None


def choose_ends(table: Table, taken: int | None, request: Request) -> tuple[int, int]:
    """The columns of the sources and the targets. Column `taken` is neither."""
    if request.source and request.target:
        ends = table.require(request.source, "--source"), table.require(request.target, "--target")
        if ends[0] == ends[1]:
            raise DatasetError(f"{table.path}: --source and --target name the same column")
        return ends
    named = (ends_by_name(table.names) or numbered_pair(table.names)) if table.has_header else None
    if named and not _begins_a_matrix(table, named):
        if _is_period(table, named):
            raise DatasetError(
                f"{table.path}: the columns {quoted(table.names[i] for i in named)} seem to hold "
                "dates; name the columns that hold the ends of an edge with --source and --target"
            )
        return named
    filled = [i for i in range(len(table.names)) if i != taken and not is_blank(table, i)]
    if table.has_header and len(filled) > 2:
        described = table.named(WEIGHTS + OTHERS)
        filled = [i for i in filled if i not in described]
    elif table.has_header:
        filled = [i for i in filled if i not in table.named(WEIGHTS[:3])]
    # KONECT's four columns (ends, weight, time) are the most that a bare edge list has.
    is_bare = not table.has_header and 2 < len(filled) <= 4
    if len(filled) == 2 or (is_bare and not _third_may_be_an_end(table, filled)):
        return filled[0], filled[1]
    raise DatasetError(
        f"{table.path}: cannot tell which of the columns {quoted(table.names, 8)} hold the ends "
        "of an edge; name them with --source and --target (an adjacency matrix must be square and "
        "hold only numbers, or needs --bipartite)"
    )


def _begins_a_matrix(table: Table, ends: tuple[int, int]) -> bool:
    """Whether `A` and `B` are followed by `C`, above cells that are often 0."""
    second = plain_name(table.names[ends[1]])
    if second[-1] not in "2b" or not table.named([second[:-1] + chr(ord(second[-1]) + 1)]):
        return False
    cells = [cell for column in table.columns[:50] for cell in as_text(column[:200]).to_pylist()]
    return 3 * sum(cell in ("0", "0.0") for cell in cells) > len(cells)


def _is_period(table: Table, ends: tuple[int, int]) -> bool:
    """Whether `from` and `to` say when an edge existed, and other columns whom it joins."""
    if len(table.names) < 4 or plain_name(table.names[ends[0]]) not in ("from", "start"):
        return False
    starts = as_text(table.columns[ends[0]][:200])
    years = pc.all(pc.match_substring_regex(starts, r"^(1[89]|20)\d\d$")).as_py()
    return bool(years) or are_dates(starts)


def _third_may_be_an_end(table: Table, filled: list[int]) -> bool:
    """Whether a bare list may be `subject, relation, object` or `row number, source, target`."""
    columns = [as_text(table.columns[i][:5000]) for i in filled[:3]]
    first, second, third = (set(cells.to_pylist()) - {""} for cells in columns)
    # The first column may count the rows, or name the graph.
    is_apart = counts_rows(columns[0].to_pylist()) or not any(map(looks_numeric, first))
    if is_apart and shared(second, third) > max(0.5, shared(first, second)):
        return True
    is_word = not any(map(looks_numeric, second))
    if any(map(looks_numeric, third)):
        between_ids = all(map(str.isdecimal, first | third))
        return is_word and between_ids and len(second) <= min(len(third), len(columns[1]) - 1)
    if first & (second | third):
        return shared(first, third) > shared(first, second)
    # Neither meets the sources again. A relation has few names, and nodes have many.
    return is_word and len(second) <= 4 * len(third) and not are_dates(columns[2])


def is_blank(table: Table, index: int) -> bool:
    column = table.columns[index]
    return all(
        not pc.any(pc.not_equal(as_text(part), "")).as_py() for part in (column[:100], column)
    )


def name_two_kinds(source: str, target: str) -> bool:
    """Whether the names of the two ends may be those of different things.

    >>> name_two_kinds("userId", "movieId"), name_two_kinds("from_user", "user2")
    (True, False)
    """
    if ends_by_name([source, target]) or numbered_pair([source, target]):
        return False
    one, other = (
        [word.removesuffix("id") for word in words_of(name) if not _PLACE.fullmatch(word)]
        for name in (source, target)
    )
    if not (source + target).isascii():
        return plain_name(source).rstrip("0123456789") != plain_name(target).rstrip("0123456789")
    short, long = sorted((one, other), key=len)
    # A `user_group` is no user, but a `referring_user` is one.
    is_compound = len(long) > len(short) and long[-1] not in short
    is_apart = is_compound or set(one).isdisjoint(other)
    return bool(short) and is_apart and not any(map(_TIE.fullmatch, one + other))
