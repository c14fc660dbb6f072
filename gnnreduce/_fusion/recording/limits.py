"""The sizes from which recording pays, and the devices on which it can."""

import torch

from gnnreduce._backends import CPU, backend_for, is_captured

# With fewer numbers in a value, recording a step costs more than running it. A GPU runs torch's own
# steps so quickly that the host's time counts for longer; its figure is an estimate.
FEWEST_NUMBERS = {"cpu": 2**18, "other": 2**24}
# Fewer ids than this are not looked at, and a call with no longer edge list is not recorded unless
# its rows are wide. Below that too, a new graph's plan takes longer than torch's own gathers.
FEWEST_IDS, FEWEST_EDGES = 1024, 4096
# Narrow rows, such as positions, usually go on to a network at least this wide.
_LEAST_WIDTH = 32
# Six rows of this width, the engine's smallest tile, still fit the second-level cache.
_WIDEST_ON_CPU = 2**14
# A GPU kernel's text, and the time to compile it, grow with the width.
_WIDEST_ON_GPU = 2**13


def fewest_numbers(device: torch.device) -> int:
    return FEWEST_NUMBERS["cpu" if device.type == "cpu" else "other"]


def is_large(device: torch.device, edges: int, width: int) -> bool:
    return edges > 1 and edges * max(width, _LEAST_WIDTH) >= fewest_numbers(device)


def is_small_graph(edges: int, width: int) -> bool:
    """Whether a call on the CPU is better left unrecorded, by the width of its inputs."""
    return edges < FEWEST_EDGES and edges * width < 4 * FEWEST_NUMBERS["cpu"]


def has_cpu_engine(device: torch.device) -> bool:
    return backend_for(device) is CPU


def has_engine(device: torch.device) -> bool:
    """A CUDA graph cannot hold the checks of a new program's ids."""
    if device.type not in ("cpu", "cuda"):
        return False
    backend = backend_for(device)
    if backend is CPU or backend.load_triton is None:
        return backend is CPU
    return not is_captured(torch.empty(0, device=device))


def widest_row(device: torch.device) -> int:
    return _WIDEST_ON_CPU if has_cpu_engine(device) else _WIDEST_ON_GPU
