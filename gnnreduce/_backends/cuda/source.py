"""The text that is compiled for one kernel, and the constants that it shares with the launcher."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parents[2] / "csrc" / "cuda"

# A block this size fits whatever registers a kernel takes, so none needs launch bounds, which lead
# ptxas to spill for the sake of one more resident block.
BLOCK_THREADS = 256
# Edges in one chunk of a long row. One team reads a chunk in order, so this bounds a launch's tail.
CHUNK = 128
# States that one team merges. Each further factor of this in the number of edges costs a launch.
FAN_IN = 256

HEADERS = {
    "Aggregate": "aggregate.cuh",
    "Attention": "attention.cuh",
    "AdditiveTargets": "attention.cuh",
    "ClaimBySource": "winners.cuh",
    "ClaimByEdge": "winners.cuh",
    "Gather": "pairwise.cuh",
    "Pairwise": "pairwise.cuh",
    "Dot": "pairwise.cuh",
    "MoveElements": "elements.cuh",
    "Scan": "index.cuh",
    "Unchanged": "unchanged.cuh",
    "Expand": "index.cuh",
    "FindChunks": "index.cuh",
    "NearestPoints": "neighbors.cuh",
}

# The name of a struct in csrc/cuda, and then its template arguments.
Variant = tuple[str | int | bool, ...]


class Program(NamedTuple):
    entry: str
    source: str


def program_for(variant: Variant, words: int) -> Program:
    """An entry point for a kernel. It compiles only if its argument is `words` × 8 bytes."""
    name, *arguments = (str(a).lower() if isinstance(a, bool) else str(a) for a in variant)
    kernel = f"{name}<{', '.join(arguments)}>" if arguments else name
    entry = f"gnnreduce_{name}"
    source = f"""\
#define GNNREDUCE_CHUNK {CHUNK}
#define GNNREDUCE_FAN_IN {FAN_IN}
#define GNNREDUCE_BLOCK_THREADS {BLOCK_THREADS}
#include "{HEADERS[name]}"
using Argument = Launch<{kernel}>;
static_assert(sizeof(Argument) == 8 * {words}, "the launcher packs other arguments");
extern "C" __global__ void {entry}(const Argument launch) {{
  launch.run();
}}
"""
    return Program(entry, source)


@cache
def headers() -> dict[str, bytes]:
    """Every header's text, under the name it is included by."""
    names = sorted(path.name for path in FOLDER.glob("*.cuh"))
    names += sorted(f"../{path.name}" for path in FOLDER.parent.glob("*.h"))
    return {name: (FOLDER / name).read_bytes() for name in names}
