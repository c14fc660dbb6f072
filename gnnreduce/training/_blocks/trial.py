"""Runs a model on a miniature graph, whole and then in parts, and names what differs.

The parts run one after another in this process. What one would fetch from the others, it takes from
the whole run, which is right if all parts offered the same as the whole run did.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import Aggregation, MessagePassing

from gnnreduce._base.torch_private import tree_leaves
from gnnreduce.ops import Graph
from gnnreduce.training._blocks.graphs import Block, Blocks
from gnnreduce.training._blocks.miniature import NODES, PARTS, WHOLE, Miniature, Outline
from gnnreduce.training._blocks.running import (
    bound,
    only_aggregates,
    refusal,
    replacing_forward,
    run_layer,
)
from gnnreduce.training._blocks.sandbox import Sandbox
from gnnreduce.training._distributed.team import SHARED_NORMS, uses_running_statistics
from gnnreduce.training._settings import TrainingError

_DIFFERS = (
    "on a small graph, its result in parts was not its result on the whole. It may count a "
    "source's edges, look up a node in a tensor that it keeps, pool or normalise over the graph, "
    "or draw random numbers of an unusual kind"
)
_TOLERANCES, _COARSEST = {8: 1e-6, 4: 2e-3}, 5e-2  # by the bytes of a float


class Fault(NamedTuple):
    """`is_proven` is false if the model could not even be run on the whole miniature."""

    message: str
    is_proven: bool
    is_in_layer: bool = False


@torch.compiler.disable
def find_fault(
    model: nn.Module,
    arguments: tuple[Sequence[Any], dict[str, Any]],
    real: Outline,
    is_partitioned: bool,
) -> Fault | None:
    """Why `model(*args, **kwargs)` would be wrong in parts, if it would.

    With `is_partitioned`, each part meets the model afresh, and batch normalisation is shared.
    Without, it is one layer, and its hooks are left out as they see all nodes.
    """

    def tried(miniature: Miniature) -> Fault | None:
        sandbox = Sandbox(model, real.device)
        trial = _Trial(miniature, sandbox, arguments, is_partitioned)
        fault = trial.fault()
        if fault and fault.is_proven and sandbox.has_drawn:  # Chance may be the difference.
            sandbox.is_calm = True
            fault = trial.fault()
        return fault

    failures = []
    for holds_rows in (False, True)[: 1 + is_partitioned]:
        for is_exact in True, False:
            fault = tried(Miniature(real, is_exact, holds_rows, is_dense=False))
            if fault is None and real.nodes != real.edges:
                # A layer need not cope with these degrees, so only a difference counts.
                fault = tried(Miniature(real, is_exact, holds_rows, is_dense=True))
                return fault if fault and fault.is_proven else None
            if fault is None or fault.is_proven:
                return fault
            failures.append(fault)
    return failures[1]  # In the model's own dtype.


@contextmanager
def noting_calls(model: nn.Module) -> Iterator[list[tuple[nn.Module, Any]]]:
    """The first call of each layer, and of each smallest module between the layers."""
    calls: list[tuple[nn.Module, Any]] = []

    def note(module: nn.Module, args: Any, kwargs: Any) -> None:
        if all(module is not seen for seen, _ in calls):
            calls.append((module, (args, kwargs)))

    def units(module: nn.Module) -> Iterator[nn.Module]:
        if isinstance(module, MessagePassing | Aggregation) or not [*module.children()]:
            yield module
        else:
            yield from (unit for child in module.children() for unit in units(child))

    with ExitStack() as hooks:
        for unit in units(model):
            if not isinstance(unit, torch.jit.ScriptModule):
                hooks.enter_context(unit.register_forward_pre_hook(note, with_kwargs=True))
        yield calls


def fault_in_calls(calls: list[tuple[nn.Module, Any]], real: Outline) -> Fault | None:
    """For a model that cannot be run on a miniature, tries its modules one by one."""
    for module, arguments in calls:
        fault = find_fault(module, arguments, real, is_partitioned=True)
        if fault and (fault.is_proven or fault.is_in_layer):
            return fault
    return None


def differs_in_a_small_block(expected: Tensor, found: Tensor) -> bool:
    tolerance = _TOLERANCES.get(expected.itemsize, _COARSEST) if expected.is_floating_point() else 0
    return not _are_close(expected, found, tolerance, in_order=True)


class _Run(Blocks):
    """One run on some nodes of the miniature, and what was seen in it."""

    def __init__(self, miniature: Miniature, nodes: slice, whole: "_Run | None") -> None:
        self.nodes, self.whole, real = nodes, whole or self, miniature.real
        self.edge_index = miniature.edge_index[:, miniature.edges_into(nodes)]
        self.num_nodes, self.num_edges = nodes.stop - nodes.start, self.edge_index.shape[1]
        self.device, self._real = real.device, real
        own = range(nodes.start, nodes.stop)
        self._sources = [*own, *sorted(set(self.edge_index[0].tolist()).difference(own))]
        row = self.edge_index.new_zeros(NODES)
        row[self._sources] = torch.arange(len(self._sources), device=self.device)
        graph = Graph(row[self.edge_index], (len(self._sources), self.num_nodes))
        self._block = Block(graph, self._fetch, slice(None), slice(None))
        # What it offered to the other parts and to batch normalisation, and what it returned.
        self.offered: list[Tensor] = []
        self.normed: list[Tensor] = []
        self.results: list[Tensor] = []
        # The modules under way, and each value that passed between two with those that made it.
        self.stack: list[nn.Module] = []
        self.passed: list[tuple[list[nn.Module], Tensor]] = []

    @property
    def expected_rows(self) -> tuple[int, int]:
        return self._real.nodes, self._real.edges

    def map(self, step: Callable[[Block], Tensor]) -> Tensor:
        return step(self._block)

    def _fetch(self, x: Tensor) -> Tensor:
        self.offered.append(x.detach().clone())
        others = self.whole.offered[len(self.offered) - 1][self._sources[len(x) :]]
        return torch.cat([x, others])

    def layer(self, layer: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if (arguments := bound(layer, args, kwargs, self)) is None:
            return forward(*args, **kwargs)
        if self.whole is not self or only_aggregates(layer):
            return run_layer(layer, forward, arguments)
        x = arguments["x"]
        self._fetch(x if isinstance(x, Tensor) else x[0])
        return forward(**{**arguments, "edge_index": self.edge_index.clone()})

    def norm(self, norm: Any, forward: Callable[..., Any], x: Tensor) -> Tensor:
        if uses_running_statistics(norm):
            return forward(x)
        self.normed.append(x.detach().clone())
        if self.whole is self:
            return forward(x)
        rows = self.whole.normed[len(self.normed) - 1]
        out = (x - rows.mean(0)) * (rows.var(0, correction=0) + norm.eps).rsqrt()
        out = out if norm.weight is None else out * norm.weight
        return (out if norm.bias is None else out + norm.bias).to(x.dtype)

    def enter(self, module: nn.Module, args: Any) -> None:
        self._note(args)
        self.stack.append(module)

    def leave(self, module: nn.Module, args: Any, out: Any) -> None:
        self._note(out)
        self.stack.pop()

    def _note(self, values: Any) -> None:
        floats = (value for value in _tensors(values) if value.is_floating_point())
        self.passed += [(list(self.stack), value) for value in floats]


class _Trial(NamedTuple):
    miniature: Miniature
    sandbox: Sandbox
    arguments: Any
    is_partitioned: bool

    def fault(self) -> Fault | None:
        whole = _Run(self.miniature, WHOLE, None)
        parts = [_Run(self.miniature, nodes, whole) for nodes in PARTS]
        # Blocks meet what earlier ones left in a layer, such as a cache. Processes do not.
        for runs in [whole], *([[part] for part in parts] if self.is_partitioned else [parts]):
            with self.sandbox.open(partial(self.miniature.kept, nodes=runs[0].nodes)):
                for run in runs:
                    if (message := self._failure(run)) is not None:
                        return Fault(message, run is not whole, self._is_in_layer(run.stack))
        same = partial(_are_same, tolerance=self._tolerance(whole))
        for name in "offered", "normed", "results":
            ours, *theirs = (getattr(run, name) for run in (whole, *parts))
            if any(len(values) != len(ours) for values in theirs) or not all(
                same(value, pieces, in_order=name != "normed")
                for value, *pieces in zip(ours, *theirs, strict=True)
            ):
                return Fault(self._message(_culprit(whole, parts, same), _DIFFERS), True)
        return None

    def _is_in_layer(self, stack: list[nn.Module]) -> bool:
        """Whether a graph layer or a module such as an embedding was under way."""
        model = self.sandbox.model
        return any(
            isinstance(module, MessagePassing) or (module is not model and not [*module.children()])
            for module in (model, *stack)
        )

    def _failure(self, run: _Run) -> str | None:
        model = self.sandbox.model
        with ExitStack() as undo:
            undo.enter_context(replacing_forward(model, MessagePassing, run.layer))
            if self.is_partitioned:
                undo.enter_context(replacing_forward(model, SHARED_NORMS, run.norm))
            for module in model.modules():
                # The first takes no hooks, and the second is no longer a plain sum with one.
                if not isinstance(module, torch.jit.ScriptModule | Aggregation):
                    undo.enter_context(module.register_forward_pre_hook(run.enter))
                    undo.enter_context(module.register_forward_hook(run.leave))
            try:
                args, kwargs = self.miniature.arguments(self.arguments, run.nodes)
                out = (model if self.is_partitioned else model.forward)(*args, **kwargs)
            except TrainingError as error:
                return str(error)
            except Exception as error:  # The model's code may raise anything.
                where = "a small graph" if run.whole is run else "a part of a small graph"
                return self._message(
                    run.stack,
                    f"tried on {where}, it raised {error!r:.300}. Values of the nodes and edges "
                    "must come as arguments, a row for each",
                )
        if not self.is_partitioned and not (isinstance(out, Tensor) and out.dim()):
            return self._message([], "it does not return a tensor with a row for each node")
        run.results = _tensors(out)
        return None

    def _tolerance(self, whole: _Run) -> float:
        """Far above rounding, which depends on the number of rows, in the coarsest dtype seen."""
        seen = [*whole.results, *(value for _, value in whole.passed)]
        size = min((value.itemsize for value in seen if value.is_floating_point()), default=8)
        return _TOLERANCES.get(size, _COARSEST)

    def _message(self, stack: list[nn.Module], cause: str) -> str:
        """Names the innermost module, and the layer that holds it."""
        model = self.sandbox.model
        paths = {module: path for path, module in model.named_modules()}
        *outer, inner = model, *stack
        layers = [m for m in outer if isinstance(m, MessagePassing) and m is not inner]
        names = [
            type(module).__name__ + (f" ({paths[module]})" if paths.get(module) else "")
            for module in (inner, *layers[:1])
        ]
        return str(refusal(" in ".join(names), cause))


def _tensors(values: Any) -> list[Tensor]:
    found = (value for value in tree_leaves(values) if isinstance(value, Tensor))
    return [value.detach().to_dense().clone() for value in found]


def _culprit(whole: _Run, parts: list[_Run], same: Callable[..., bool | None]) -> list[nn.Module]:
    """The modules that were under way when a value first differed."""
    for (stack, value), *pieces in zip(whole.passed, *(p.passed for p in parts), strict=False):
        if same(value, [piece for _, piece in pieces], in_order=False) is False:
            return stack
    return []


def _are_same(whole: Tensor, parts: list[Tensor], tolerance: float, in_order: bool) -> bool | None:
    """Whether each part is the whole, or all are end to end. None if their shapes allow neither."""
    if all(part.shape == whole.shape for part in parts):
        return all(_are_close(whole, part, tolerance, in_order) for part in parts)
    for dim in range(whole.dim()):
        rest = whole.shape[:dim], whole.shape[dim + 1 :], whole.dim()
        fit = all((p.shape[:dim], p.shape[dim + 1 :], p.dim()) == rest for p in parts)
        if fit and sum(part.shape[dim] for part in parts) == whole.shape[dim]:
            pair = whole.movedim(dim, 0), torch.cat(parts, dim).movedim(dim, 0)
            return _are_close(*pair, tolerance, in_order)
    return None


def _are_close(expected: Tensor, found: Tensor, tolerance: float, in_order: bool) -> bool:
    if not expected.numel():
        return True
    expected, found = (
        (torch.view_as_real(rows) if rows.is_complex() else rows).cpu().double()
        for rows in (expected, found)
    )
    if not in_order:
        expected, found = expected.sort(0).values, found.sort(0).values
    # Each column by its own size, unless it holds nothing but rounding.
    scale = expected.nan_to_num(0, 0, 0).abs().amax(0)
    scale = scale.clamp(min=float(scale.max()) / 100 + 1e-9)
    return torch.allclose(found / scale, expected / scale, 0, tolerance, equal_nan=True)
