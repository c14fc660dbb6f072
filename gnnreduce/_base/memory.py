"""Refuses a result that cannot fit in memory, before any time is spent on it."""

import os
import resource
from contextlib import suppress
from pathlib import Path

import torch

from gnnreduce._base.errors import TooLargeError

# A smaller result is not worth asking the system about.
ALWAYS_FITS = 2**28


def memory_of(device: torch.device) -> int:
    """The bytes of a GPU, or else the most that the machine and this process's limits allow."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):  # A container's limit, which may read "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def fits(size: float, device: torch.device) -> bool:
    return size <= ALWAYS_FITS or size <= memory_of(device)


def check_fits(what: str, count: float, each: int, device: torch.device, advice: str = "") -> None:
    """`what` has a place for `count`, the number of items in the result, of `each` bytes."""
    if not fits(count * each, device):
        raise TooLargeError(
            f"{what.format(f'{count:,.0f}')}, which take {count * each / 1e9:,.1f} GB; there are "
            f"{memory_of(device) / 1e9:,.1f} GB of memory{advice and '; ' + advice}"
        )
