"""When code is captured, and when that is worth its cost."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnreduce._backends import is_captured
from gnnreduce._base.modes import is_eager
from gnnreduce._base.torch_private import forward_mode_level
from gnnreduce._fusion.notes import TOO_SMALL

# With fewer numbers in the messages, capture costs more than fusion saves. A GPU runs torch's own
# steps so quickly that the host's time counts for longer; its figure is an estimate.
FEWEST_NUMBERS = {"cpu": 2**20, "other": 2**24}
# Narrow rows, such as positions, usually go on to a network at least this wide.
_LEAST_WIDTH = 32


def cause_not_to_capture(device: torch.device, tensors: Sequence[Tensor]) -> str | None:
    if not is_eager(*tensors) or forward_mode_level() >= 0:
        return "it is traced or transformed, or has a sparse tensor or a subclass"
    if device.type != "cpu" and is_captured(torch.empty(0, device=device)):
        return "it is being captured in a CUDA graph"
    return None


def cause_not_to_fuse(device: torch.device, edges: int, width: int) -> str | None:
    if (
        edges * max(width, _LEAST_WIDTH)
        < FEWEST_NUMBERS["cpu" if device.type == "cpu" else "other"]
    ):
        return TOO_SMALL
    return "autocast is on" if torch.is_autocast_enabled(device.type) else None
