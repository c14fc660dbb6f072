"""The compiler for people's own message code. docs/architecture.md says how its files fit.

These names are all that the layers take from here. Importing a file of rules registers them.
"""

# ruff: noqa: F401
from gnnreduce._fusion import notes, rowwise
from gnnreduce._fusion.capture import Capture, written_by
from gnnreduce._fusion.choice import cause_not_to_capture, cause_not_to_fuse
from gnnreduce._fusion.edges import gathered
from gnnreduce._fusion.scaling import ScalingCapture, scaled_rows
from gnnreduce._fusion.stand_ins import RetryError
