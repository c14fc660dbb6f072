"""`torch.compile(model, backend="gnnreduce")`: runs Dynamo's graph on lazy edge tensors.

It skips AOTAutograd, and so keeps derivatives of every order.
"""

import re
from collections.abc import Callable
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import Parameter, functional

from gnnreduce._backends import HOST
from gnnreduce._base.torch_private import guard_on_hooks, owner_of, version_of
from gnnreduce._fusion import notes
from gnnreduce._fusion.capture import Capture
from gnnreduce._fusion.choice import cause_not_to_capture, cause_not_to_fuse
from gnnreduce._fusion.stand_ins import EdgeTensor, Pending, made_real, replaced

_GATHERS = "getitem", "index_select", "gather"
_REDUCTIONS = "index_add", "scatter_add", "scatter_reduce"
_OUR_REDUCTIONS = "sum.default", "reduce.default"
_WATCHING = "register_hook", "retain_grad", "grad"
_FACTORIES = re.compile(r"(new_)?(zeros|ones|full)(_like)?")
# These change state that no tensor's version shows, or draw random numbers.
_ORDERED = re.compile(
    r"(batch|instance)_norm|dropout|rand|bernoulli|normal_|uniform|multinomial|rrelu"
)
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def backend(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    guard_on_hooks()
    counts = {_size(index) for node in module.graph.nodes if (index := _index_of(node)) is not None}
    if not counts:
        return module.forward
    schedule = _Schedule(module, counts)
    has_given_ids = counts <= {
        str(size)
        for node in module.graph.nodes
        if node.op == "placeholder"
        for size in getattr(_example(node), "shape", ())
    }

    def run(*args: Any) -> Any:
        tensors = [each for each in args if isinstance(each, Tensor)]
        device = next((each.device for each in tensors if not each.is_cpu), HOST)
        ids = [each.shape[-1] for each in tensors if each.dim() and not each.is_floating_point()]
        if not (ids and has_given_ids):  # They are made in the graph, perhaps from positions.
            ids += [16 * len(each) for each in tensors if each.dim()]
        width = max(
            (each.shape[-1] for each in tensors if each.dim() > 1 and each.is_floating_point()),
            default=1,
        )
        cause = cause_not_to_capture(device, tensors) or cause_not_to_fuse(
            device, max(ids, default=0), width
        )
        if cause is None and schedule.writes_to_alias(args):
            cause = "it writes to an input that shares memory with another"
        if cause is not None:
            _note_whole(schedule, cause)
            return module.forward(*args)
        try:
            return _LazyInterpreter(module, schedule, device).run(*args)
        finally:
            _note_place(None)

    return run


def _name(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def _size(tensor: Tensor) -> str:
    """The number of rows, which may be a symbol."""
    return str(tensor.shape[0])


def _index_of(node: fx.Node) -> Tensor | None:
    """The ids of what looks like a gather or a reduction."""
    name = _name(node).rstrip("_")
    is_ours = getattr(node.target, "namespace", None) == "gnnreduce"
    if is_ours or name in (*_GATHERS, *_REDUCTIONS):
        for each in map(_example, node.all_input_nodes[0 if is_ours else 1 :]):
            if isinstance(each, Tensor) and each.dim() and each.dtype in (torch.int64, torch.int32):
                return each
    return None


class _Schedule:
    """The graph's nodes, in an order that asks for reductions before it waits for any of them."""

    def __init__(self, module: fx.GraphModule, counts: set[str]) -> None:
        self.graph = fx.Graph()
        self.graph.output(self.graph.graph_copy(module.graph, {}))
        nodes = list(self.graph.nodes)
        fresh = {id(_example(node)) for node in nodes if self._made_functional(node, nodes)}
        examples = {node: each for node in nodes if isinstance(each := _example(node), Tensor)}
        # Dynamo's own tensors show which memory the graph writes to, however that is spelt.
        self.written = {
            node
            for node, each in examples.items()
            if each.is_inference() or version_of(each) > (id(each) in fresh)
        }
        inputs = (node for node in nodes if node.op == "placeholder")
        self.written_inputs = [at for at, node in enumerate(inputs) if node in self.written]
        self.on_edges = {
            node
            for node, each in examples.items()
            if each.dim() and each.dtype is torch.float32 and _size(each) in counts
        }
        # What is gathered from must be real, and so may be all that leads to it. With a readout, or
        # as many nodes as edges, these look like edge values.
        self.tables = {node.args[0] for node in nodes if _is_gather(node)}
        for node in reversed(nodes):
            if node in self.tables and _index_of(node) is None:
                self.tables.update(self.on_edges.intersection(node.all_input_nodes))
        self.returned = set(nodes[-1].all_input_nodes)
        # Those whose own gradient may be asked for, and must then count each of their uses.
        self.watched = {
            each for node in nodes if _name(node) in _WATCHING for each in node.all_input_nodes
        } | {node for node in self.returned if len(node.users) > 1}
        # What has no result is there for its effect, such as a change of the grad mode.
        self.switches = {n for n in nodes if n.op.startswith("call") and _example(n) is None}
        stages: dict[fx.Node, int] = {}
        floor = ordered = latest = 0
        for node in nodes:
            waits = (stages[each] + _is_reduction(each) for each in node.all_input_nodes)
            stage = max(floor, *waits, 0)
            if node in self.switches or node.op == "output" or _is_opaque(node):
                stage = floor = max(stage, latest)
            elif _ORDERED.search(_name(node)) or self.written.intersection(node.all_input_nodes):
                stage = ordered = max(stage, ordered)
            stages[node], latest = stage, max(latest, stage)
        for node in sorted(nodes[:-1], key=stages.__getitem__):
            nodes[-1].prepend(node)

    def writes_to_alias(self, args: tuple[Any, ...]) -> bool:
        """Whether a write reaches a second input. Dynamo's guards do not look at views."""
        if not self.written_inputs:
            return False
        owners = [id(owner_of(each)) for each in args if isinstance(each, Tensor)]
        return any(owners.count(id(owner_of(args[at]))) > 1 for at in self.written_inputs)

    def _made_functional(self, node: fx.Node, nodes: list[fx.Node]) -> bool:
        """A reduction into a tensor that was made for it need not be waited for."""
        name, base = _name(node), node.args[0] if node.args else None
        if (
            node.op != "call_method"
            or name[:-1] not in _REDUCTIONS
            or not isinstance(base, fx.Node)
        ):
            return False
        if not _FACTORIES.fullmatch(_name(base)) or min(map(nodes.index, base.users)) < nodes.index(
            node
        ):
            return False
        node.target = name[:-1]
        base.replace_all_uses_with(node, lambda user: user is not node)
        return True


def _is_reduction(node: fx.Node) -> bool:
    return _name(node) in (*_REDUCTIONS, *_OUR_REDUCTIONS)


def _is_gather(node: fx.Node) -> bool:
    return _name(node) in _GATHERS and bool(node.args) and _index_of(node) is not None


def _is_opaque(node: fx.Node) -> bool:
    """Whether it runs code that the graph does not show."""
    return node.op == "call_module" or any(each.op == "get_attr" for each in node.all_input_nodes)


class _LazyInterpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, schedule: _Schedule, device: torch.device) -> None:
        super().__init__(module, graph=schedule.graph)
        self.schedule, self.capture, self.extra_traceback = schedule, Capture(device, True), False

    def run_node(self, node: fx.Node) -> Any:
        if node.op in ("placeholder", "get_attr"):
            return super().run_node(node)
        _note_place(node)
        given: Any = fx.map_arg((node.args, node.kwargs), lambda each: self._read(each, node))
        args, kwargs = given
        if node.op == "output" or node in self.schedule.switches or _is_opaque(node):
            self.capture.close()
            args, kwargs = replaced(made_real, (args, kwargs))
            result = getattr(self, node.op)(node.target, args, kwargs)
            device = self.capture.device
            self.capture = Capture(device, True)
            self.capture.is_open = not (
                torch.is_autocast_enabled(device.type) or cause_not_to_capture(device, ())
            )
            return result
        func: Any = node.target
        if node.op == "call_method":
            func = getattr(Tensor, func, None) if isinstance(args[0], Tensor) else None
        if func is None:
            return self.call_method(node.target, args, kwargs)
        is_of_sequence = func is getitem and isinstance(args[0], (tuple, list))
        if is_of_sequence or (func is getattr and args[1] != "data"):
            return func(*args)
        if func is functional.embedding and (
            node in self.schedule.tables or node not in self.schedule.on_edges
        ):
            return func(*replaced(made_real, args), **replaced(made_real, kwargs))
        result = self.capture.call(func, args, kwargs)
        if type(result) is Pending and self.schedule.written.intersection(node.all_input_nodes):
            result = result.wait()
        if type(result) is EdgeTensor:
            if node in self.schedule.watched and result.is_learned:
                self.capture.compute([result])  # What follows must read the real tensor.
            elif node in self.schedule.returned:
                self.capture.wanted.append(result)
        return result

    def _read(self, source: fx.Node, reader: fx.Node) -> Any:
        value = self.env[source]
        if type(value) is Pending:
            value = self.env[source] = value.wait()
        if type(value) is EdgeTensor and value.computed is not None:
            value = self.env[source] = value.computed
        if source in self.schedule.written and type(value) in (Tensor, Parameter):
            self.capture.changing.add(id(owner_of(value)))
        if type(value) is Tensor and self._becomes_lazy(source, reader, value):
            return self.capture.on_edges(value)
        return value

    def _becomes_lazy(self, source: fx.Node, reader: fx.Node, value: Tensor) -> bool:
        if (
            source not in self.schedule.on_edges
            or reader.op == "output"
            or _is_opaque(reader)
            or not self.capture.is_open
            or len(value) < 2
            or value.device != self.capture.device
        ):
            return False
        # A gather's table and a reduction's base are the nodes', even if there are as many edges.
        is_table = _index_of(reader) is not None and reader.args[:1] == (source,)
        leads_to_table = reader in self.schedule.tables and _index_of(reader) is None
        return not (is_table or leads_to_table or reader in self.schedule.written)


def _note_place(node: fx.Node | None) -> None:
    if (notebook := notes.NOTEBOOK.get()) is not None:
        trace = "" if node is None else node.stack_trace or ""
        notebook.frames = [(file, int(line)) for file, line in _FRAME.findall(trace)]


def _note_whole(schedule: _Schedule, cause: str) -> None:
    if notes.NOTEBOOK.get() is not None:
        _note_place(next(node for node in schedule.graph.nodes if _index_of(node) is not None))
        notes.note_unfused(cause)
        _note_place(None)
