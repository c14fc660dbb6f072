"""The processes of a distributed run, and the differentiable collectives between them."""

import os
import re
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gnnreduce.training._devices import find_device
from gnnreduce.training._settings import TrainingError

SHARED_NORMS = nn.BatchNorm1d, nn.SyncBatchNorm


class JointInterrupt(KeyboardInterrupt):
    """Ctrl-C, raised by all processes at the same point, so that they can still work together."""


@dataclass(frozen=True)
class Team:
    """The processes that train one model, as one of them sees them. By default it is alone."""

    device: torch.device
    rank: int = 0
    size: int = 1
    interrupted: threading.Event = field(default_factory=threading.Event)

    def stop_if_interrupted(self) -> None:
        if self.size > 1 and self.totals(self.interrupted.is_set())[0]:
            raise JointInterrupt

    def outlasts(self, stop: KeyboardInterrupt) -> bool:
        """Processes that were interrupted at different points cannot meet again."""
        return self.size == 1 or isinstance(stop, JointInterrupt)

    def add_up(self, values: Tensor) -> Tensor:
        """Replaces the values by their sums over the processes."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def totals(self, *values: float) -> Sequence[float]:
        if self.size == 1:
            return values
        return self.add_up(torch.tensor(values, dtype=torch.float64, device=self.device)).tolist()

    def from_first(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def new_seed(self) -> int:
        """A seed that all share. Each process also starts a stream of its own from it.

        The first process's random state therefore decides the draws of all.
        """
        seed = self.from_first(int(torch.randint(2**62, ())))
        torch.manual_seed(seed + 1 + self.rank)
        return seed

    def replicated(self, model: nn.Module) -> nn.Module:
        """The model, with its gradients averaged over the processes."""
        if self.size == 1:
            return model
        wrapped = DistributedDataParallel(model)
        wrapped.register_comm_hook(None, _mean_in_rank_order)
        return wrapped


@contextmanager
def team_on(device: torch.device, distributed: bool) -> Iterator[Team]:
    if not distributed:
        yield Team(device)
        return
    try:
        with _process_group(device) as place:
            team = Team(place, dist.get_rank(), dist.get_world_size())
            with _deferring_ctrl_c(team):
                yield team
    except RuntimeError as error:
        # gloo reports a lost peer as a plain RuntimeError.
        if not isinstance(error, dist.DistError) and "gloo/transport" not in str(error):
            raise
        found = re.search(r"\.cc:\d+\] (.*?)(\. |$)", str(error), re.M)
        cause = found[1] if found else str(error).strip().partition("\n")[0]
        raise ConnectionError(f"lost contact with the other processes: {cause:.300}") from error


@contextmanager
def _deferring_ctrl_c(team: Team) -> Iterator[None]:
    """The first Ctrl-C waits for `stop_if_interrupted`. A second one does not."""
    if (
        team.size == 1
        or threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return

    def defer(*_: Any) -> None:
        team.interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _process_group(device: torch.device) -> Iterator[torch.device]:
    """Joins the processes that torchrun started, unless they are joined, and gives our device."""
    if device.type not in ("cpu", "cuda"):
        raise TrainingError(f"distributed training runs on cpu or cuda, not on {device.type}")
    if device.type == "cuda":
        if device.index is None:
            device = find_device(
                f"cuda:{os.environ.get('LOCAL_RANK', torch.cuda.current_device())}"
            )
        torch.cuda.set_device(device)
    if dist.is_initialized():
        yield device
        return
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
        raise TrainingError("distributed training needs torchrun, or a process group of your own")
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun's store outlives its workers, and still holds the addresses of those that died, and
    # of any group that these have left.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    visit = store.add(f"gnnreduce/{attempt}/visits of {rank}", 1)
    store = dist.PrefixStore(f"gnnreduce/{attempt}/{visit}", store)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    try:
        yield device
        dist.barrier()  # Nobody hangs up on a process that is still reading.
    finally:
        dist.destroy_process_group()


def _mean_in_rank_order(_: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    # An all-reduce rounds by an entry's place in its bucket, and the buckets are laid out again
    # after a process's first step, so a resumed run would drift from the one that it continues.
    own = bucket.buffer()
    everyone = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(everyone, own, async_op=True).get_future()

    def mean(done: torch.futures.Future[Any]) -> Tensor:
        done.wait()  # Raises if a process has died.
        return sum(everyone[1:], everyone[0]) / len(everyone)

    return gathered.then(mean)


def all_to_all(rows: Tensor, sent: list[int], received: list[int], out: Tensor) -> Tensor:
    """Sends `sent[r]` of the rows to each rank r, and puts the `received[r]` from it in `out`."""
    dist.all_to_all_single(out, rows.contiguous(), received, sent)
    return out


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(values)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return total_over_ranks(grad)


def total_over_ranks(values: Tensor) -> Tensor:
    return _Total.apply(values)


def uses_running_statistics(norm: Any) -> bool:
    return not norm.training and norm.running_mean is not None


def batch_norm_over_ranks(norm: Any, forward: Any, x: Tensor) -> Tensor:
    """`forward(x)` with the statistics of every rank's rows. torch's own needs a GPU."""
    if uses_running_statistics(norm):
        return forward(x)
    if x.dim() != 2:
        raise TrainingError(f"batch normalisation got shape {tuple(x.shape)}; expected 2 dims")
    rows = x.to(torch.promote_types(x.dtype, torch.float32))
    count = int(total_over_ranks(torch.tensor(len(x), device=x.device)))
    mean = total_over_ranks(rows.sum(dim=0)) / count
    centred = rows - mean
    variance = total_over_ranks(centred.square().sum(dim=0)) / count
    if norm.training and norm.running_mean is not None:
        norm.num_batches_tracked += 1
        share = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.detach().to(norm.running_mean), share)
        unbiased = variance.detach() * count / max(count - 1, 1)
        norm.running_var.lerp_(unbiased.to(norm.running_var), share)
    scale = (variance + norm.eps).rsqrt()
    out = centred * (scale if norm.weight is None else scale * norm.weight)
    return (out if norm.bias is None else out + norm.bias).to(x.dtype)
