"""Counts the launches and bytes of a training step on a GPU, eager and accelerated, with no GPU.

The step runs on the CPU, along a GPU's path. Each of torch's operators and of our kernels counts as
one launch, which reads each input once and writes each result once. Generated kernels do not run.

python -m benchmarks.gpu_counts [NAME ...]
"""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gnnreduce
import gnnreduce.compat

gnnreduce.compat.install()  # PyG looks for its add-ons when it is imported.
# ruff: noqa: E402

from benchmarks.blocks import BLOCKS, inputs_of, training_step
from benchmarks.gpu_kernels import on_a_gpus_path
from benchmarks.models.__main__ import Runner
from benchmarks.models.catalog import MODELS
from gnnreduce._backends import CPU
from gnnreduce._base import modes, torch_private
from gnnreduce._fusion import limits
from gnnreduce._fusion.engines.gpu import launch
from gnnreduce._fusion.recording.deferred import Deferred

HEAD = "| | launches | eager's | GB | eager's | share of the launches, and of the bytes |"
_KERNELS = "aggregate", "gather", "pairwise", "softmax", "survey", "group", "expand"


def _bytes_of(tensors: Any) -> int:
    """An expanded dim is read once."""
    total = 0
    for each in tree_leaves(tensors):
        if isinstance(each, Tensor) and each.layout == torch.strided:
            sizes = (size for size, step in zip(each.shape, each.stride(), strict=True) if step)
            total += torch.Size(sizes).numel() * each.element_size()
    return total


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launches = self.bytes = 0

    def add(self, *tensors: Any) -> None:
        self.launches += 1
        self.bytes += _bytes_of(tensors)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if Deferred in types:
            return NotImplemented
        result, name = func(*args, **kwargs or {}), func.__name__
        is_free = func.is_view or any(word in name for word in ("empty", "_view", "lazy", "set_"))
        if not is_free and func.namespace == "aten" and _bytes_of(result):
            self.add(() if name.startswith("new_") or "_like" in name else (args, kwargs), result)
        return result


@contextlib.contextmanager
def counting(counter: Counter) -> Iterator[None]:
    def counted(kernel: Callable[..., Any], *args: Any) -> Any:
        counter.add(args, result := kernel(*args))
        return result

    def address(tensor: Tensor) -> int:
        given.append(tensor)
        return 0

    def launch_kernel(*_: int) -> None:
        counter.add([*{id(each): each for each in given}.values()])
        given.clear()

    given: list[Tensor] = []
    count_modes = torch_private.count_dispatch_modes
    with (
        on_a_gpus_path(lambda _: launch_kernel) as backend,
        mock.patch.dict(limits.FEWEST_NUMBERS, cpu=limits.FEWEST_NUMBERS["other"]),
        mock.patch.object(modes, "count_dispatch_modes", lambda: max(count_modes() - 1, 0)),
        mock.patch.object(launch, "address_to_read", address),
    ):
        for name in _KERNELS:
            setattr(backend, name, partial(counted, getattr(CPU, name)))
        yield


def count(prepare: Callable[[], Callable[[], Any]]) -> tuple[int, int]:
    """Of the second of two steps, so that what is done only once does not count."""
    counter = Counter()
    with counting(counter):
        for _ in range(2):
            step = prepare()
            counter.launches = counter.bytes = 0
            with counter:
                step()
    return counter.launches, counter.bytes


def of_block(name: str, is_ours: bool, args: argparse.Namespace) -> tuple[int, int]:
    block = BLOCKS[name](args.width)
    inputs = inputs_of(name, args.edges // 25, args.edges, args.width)
    step = partial(training_step, name, gnnreduce.accelerate(block) if is_ours else block, inputs)
    with torch.autocast("cpu", enabled=args.dtype == "bfloat16", cache_enabled=False):
        return count(lambda: step)


def of_model(name: str, is_ours: bool, args: argparse.Namespace) -> tuple[int, int]:
    with contextlib.redirect_stdout(sys.stderr):
        runner = Runner(name, args.dtype, args.batch_factor)
    if is_ours:
        gnnreduce.accelerate(runner.case.model)
    return count(lambda: partial(runner.step, runner.prepare(0, training=True)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_counts", description=__doc__)
    parser.add_argument("names", nargs="*", help="blocks or models; by default, all")
    parser.add_argument("--edges", type=int, default=1_000_000, help="of a block")
    parser.add_argument("--width", type=int, default=64, help="of a block")
    parser.add_argument("--batch-factor", type=int, default=10, help="of a model")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--alone", action="store_true", help="not eager, for a graph too large")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{HEAD}\n{'|---' * 6}|")
    for name in args.names or [*BLOCKS, *MODELS]:
        measure = of_block if name in BLOCKS else of_model
        try:
            ours = measure(name, True, args)
        except ImportError as reason:
            print(f"| `{name}` | skipped: {reason} |")
            continue
        eager = ours if args.alone else measure(name, False, args)
        cells = ours[0], eager[0], f"{ours[1] / 1e9:.2f}", f"{eager[1] / 1e9:.2f}"
        shares = f"{ours[0] / eager[0]:.2f}, {ours[1] / eager[1]:.2f}"
        print(f"| `{name}` | {' | '.join(map(str, cells))} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
