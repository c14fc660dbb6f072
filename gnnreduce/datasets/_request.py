"""What the caller asked for, and the wording of notes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

MISSING = ("NA", "N/A", "#N/A", "<NA>", "NaN", "null", "\\N", "?", "-")


@dataclass
class Request:
    """The options of `load`, and the notes for the user that reading produces."""

    label: str | None = None
    id: str | None = None
    directed: bool | None = None
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    sep: str | None = None
    header: bool | None = None
    decimal: str | None = None
    split: str | None = None
    ignore: Sequence[str] = ()
    missing: Sequence[str] = MISSING
    seed: int = 0
    charset: str = "utf-8"
    bipartite: bool | None = None
    graph: str | None = None
    task: str | None = None
    encoding: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)

    def remembered(self, option: str) -> Any:
        """What the option was when the model was trained, if there is a model."""
        return self.encoding.get(option) if self.encoding else None

    def is_older_than(self, version: int) -> bool:
        """Whether there is a model, and it must get its graph as an earlier version read it.

        Before 2, every row was an edge, of one graph with one kind of node. Before 3, every id
        was a node.
        """
        return self.encoding is not None and self.encoding["version"] < version

    def two_kinds(self) -> bool | None:
        """Whether sources and targets are different nodes; None leaves it to the file."""
        return self.remembered("bipartite") if self.bipartite is None else self.bipartite

    def known_task(self) -> str | None:
        """The task, unless the labels are to decide it."""
        return self.task or ("classify" if self.is_older_than(2) else self.remembered("task"))


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(values: Iterable[object], most: int = 3) -> str:
    """The first few values, short enough for a one-line message.

    >>> quoted("abcd")
    "'a', 'b', 'c', ..."
    """
    shown = [repr(str(value)[:60]) for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))
