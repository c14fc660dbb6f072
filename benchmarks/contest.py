"""One job, and each library's way of doing it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType

import torch
from torch import Tensor

import gnnreduce as gr
from benchmarks.graphs import Edges, Missing
from benchmarks.timing import Call
from gnnreduce._core.planning import cache

OURS = "gnnreduce"


@dataclass
class Contest:
    """`entries` each prepare a call, untimed, whose result is compared with ours."""

    entries: dict[str, Callable[[], Call]]
    # Entries that do less than the job, and only mark a limit.
    limits: dict[str, Callable[[], Call]] = field(default_factory=dict)


class Inputs:
    """Seeded operands on one graph, and the structures that peers build in advance."""

    def __init__(self, edges: Edges, width: int, dtype: torch.dtype, device: torch.device) -> None:
        self.edge_index, self.nodes = edges.index.to(device), edges.nodes
        self.source, self.target = self.edge_index
        self.width, self.dtype, self.device = width, dtype, device

    def random(self, rows: int, seed: int = 0, width: int | None = None) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(seed)
        values = torch.randn(rows, width or self.width, generator=generator, device=self.device)
        return values.to(self.dtype)

    def without_loops(self) -> Inputs:
        edges = Edges(self.edge_index[:, self.source != self.target], self.nodes)
        return Inputs(edges, self.width, self.dtype, self.device)

    @cached_property
    def x(self) -> Tensor:
        return self.random(self.nodes)

    @cached_property
    def messages(self) -> Tensor:
        return self.random(len(self.source))

    @cached_property
    def graph(self) -> gr.Graph:
        return gr.Graph(self.edge_index, self.nodes)

    @cached_property
    def order(self) -> Tensor:
        """The edges by target and then source."""
        return (self.target * self.nodes + self.source).argsort(stable=True)

    @cached_property
    def indptr(self) -> Tensor:
        return torch.nn.functional.pad(self.target.bincount(minlength=self.nodes).cumsum(0), (1, 0))

    @cached_property
    def csr(self) -> Tensor:
        """A row for each target, with repeated edges kept apart."""
        ones = torch.ones(len(self.source), dtype=self.dtype, device=self.device)
        size = self.nodes, self.nodes
        return torch.sparse_csr_tensor(
            self.indptr, self.source[self.order], ones, size, check_invariants=False
        )


def cold(call: Call) -> Call:
    """`call` on an index that it has not seen."""

    def run() -> object:
        cache.clear_cache()
        return call()

    run.is_cold = True
    return run


def peer(name: str) -> ModuleType:
    try:
        module = importlib.import_module(name)
    except ImportError:
        raise Missing(f"{name} is not installed") from None
    if "gnnreduce" in module.__version__:
        raise Missing(f"{name} is gnnreduce's own stand-in")
    return module
