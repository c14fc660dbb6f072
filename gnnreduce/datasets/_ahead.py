"""Makes a loader's batches ahead of their use.

The workers are threads: the extension does the work outside Python's lock, and a batch and its plan
then need no copy to another process.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch

from gnnreduce._base.extension import NATIVE

T = TypeVar("T")
_AHEAD = 2  # for each worker


def in_order(calls: Iterator[Callable[[], T]], workers: int) -> Iterator[T]:
    """The calls' results. With no workers, each is made when it is asked for."""
    if workers == 0:
        yield from (call() for call in calls)
        return
    start = _start, (torch.is_grad_enabled(),)
    pool = ThreadPoolExecutor(workers, "gnnreduce-loader", *start)
    try:
        waiting = deque(map(pool.submit, islice(calls, _AHEAD * workers)))
        while waiting:
            waiting.extend(map(pool.submit, islice(calls, 1)))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _start(is_grad_enabled: bool) -> None:
    torch.set_grad_enabled(is_grad_enabled)
    NATIVE.work_alone()
