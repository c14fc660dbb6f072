"""The compiler for people's own message code. docs/architecture.md says how its folders fit.

These names are all that the layers and `accelerate` take from here.
"""

# ruff: noqa: F401
from gnnreduce._fusion.recording import limits
from gnnreduce._fusion.recording.entries import call_recorded, gather_rows, recorded, unrecorded
