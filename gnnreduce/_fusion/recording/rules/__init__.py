"""For each ATen operator that can be fused, how it extends the recorded graph.

Importing a file of rules registers them.
"""

# ruff: noqa: F401
from gnnreduce._fusion.recording.rules import (
    elementwise,
    gathers,
    products,
    reductions,
    rowwise,
    shapes,
)
from gnnreduce._fusion.recording.rules.registry import RESHAPES, Operator, describe
