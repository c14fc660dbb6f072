"""The headers of Neo4j's CSV files, such as `:START_ID(Actor),since:int,:END_ID(Movie)`."""

import re

_ID = re.compile(r"[^:]*:(START_ID|END_ID|ID)(?:\((.+)\))?(?:\{.*\})?")
_TYPED = re.compile(r"(.+):[a-z]+(\[\])?(\{.*\})?", re.I)


def plain_header(names: list[str]) -> list[str]:
    """The names without their types. A node's id takes the name of its id space, if it has one.

    >>> plain_header(["movieId:ID(Movie)", "year:int", "url:IGNORE", ":LABEL"])
    ['Movie', 'year', '', ':LABEL']
    """
    return [*map(_plain, names)] if any(map(_ID.fullmatch, names)) else names


def _plain(name: str) -> str:
    if match := _ID.fullmatch(name):
        return match[2] if match[1] == "ID" and match[2] else name
    if name.endswith(":IGNORE"):
        return ""
    return match[1] if (match := _TYPED.fullmatch(name)) else name


def marked_ends(names: list[str]) -> tuple[int, int] | None:
    roles = [match and match[1] for match in map(_ID.fullmatch, names)]
    is_marked = roles.count("START_ID") == roles.count("END_ID") == 1
    return (roles.index("START_ID"), roles.index("END_ID")) if is_marked else None


def id_spaces(names: tuple[str, str]) -> tuple[str, str] | None:
    """Those of the two ends, if they differ: equal ids are then different nodes."""
    source, target = (match and match[2] for match in map(_ID.fullmatch, names))
    return (source, target) if source and target and source != target else None
