"""`torch.compile(model, backend="gnnreduce")`: runs Dynamo's graph under the recorder.

It skips AOTAutograd, and so keeps derivatives of every order.
"""

import re
from collections.abc import Callable
from typing import Any

from torch import fx

from gnnreduce._base.torch_private import guard_on_hooks, skip_frame
from gnnreduce._fusion.recording import notes
from gnnreduce._fusion.recording.entries import call_recorded

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def backend(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    names = {getattr(node.target, "__name__", "") for graph in graphs for node in graph.nodes}
    if "autograd_function_apply" in names:
        raise skip_frame("Dynamo's trace of an autograd.Function has no second derivative")
    guard_on_hooks()

    def run(*args: Any) -> Any:
        notebook = notes.NOTEBOOK.get()
        if notebook is None:
            return call_recorded(module.forward, args, {})
        try:
            return call_recorded(_NotingLines(module, notebook).run, args, {})
        finally:
            notebook.frames = []

    return run


class _NotingLines(fx.Interpreter):
    """Tells a report which line of the user's each node came from."""

    def __init__(self, module: fx.GraphModule, notebook: notes.Notebook) -> None:
        super().__init__(module)
        self.notebook, self.extra_traceback = notebook, False

    def run_node(self, node: fx.Node) -> Any:
        if node.stack_trace:
            self.notebook.frames = [(file, int(n)) for file, n in _FRAME.findall(node.stack_trace)]
        return super().run_node(node)
