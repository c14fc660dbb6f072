"""Notes what a module's dicts, lists and sets hold, and puts that back in the same objects."""

import copy
from collections.abc import Iterable
from typing import Any

Snapshot = list[tuple[Any, Any]]


def snapshot_of(containers: Iterable[Any]) -> Snapshot:
    return [(container, copy.copy(container)) for container in containers]


def restore(snapshot: Snapshot) -> None:
    for container, content in snapshot:
        # Another thread may be reading a module's attributes, so they stay if they can.
        if not (isinstance(container, dict) and list(container) == list(content)):
            container.clear()
        (container.extend if isinstance(container, list) else container.update)(content)
