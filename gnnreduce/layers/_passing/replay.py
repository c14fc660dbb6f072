"""Lets the backward pass compute a layer's messages from what the forward pass saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gnnreduce._base.torch_private import tensor_tables, version_of


class Replay:
    """What a layer's messages depend on, apart from the rows of the nodes.

    By the time of the backward pass, the layer may have been called with other settings, put in
    evaluation mode, or given its own parameters back by `functional_call`.
    """

    def __init__(self) -> None:
        self.tables: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self.versions: list[tuple[str, Tensor, int]] = []

    def watch(self, name: str, value: Any) -> None:
        """Notes a value that is not copied, so that a write to it is an error as in autograd."""
        if isinstance(value, Tensor) and not is_lazy(value) and not value.is_inference():
            self.versions.append((name, value, version_of(value)))

    def record(self, layer: nn.Module) -> None:
        for name, parameter in layer.named_parameters():
            self.watch(name, parameter)
        for module in layer.modules():
            for table in module.__dict__, *tensor_tables(module):
                self.tables.append((table, dict(table)))

    @contextmanager
    def as_recorded(self) -> Iterator[None]:
        """Puts the recorded attributes back for a while. Before `record`, it does nothing."""
        for name, value, version in self.versions if self.tables else ():
            if version_of(value) != version:
                raise RuntimeError(
                    f"{name} was changed in place, but with chunk_size the backward pass computes "
                    "the messages from it again; change a copy, or use chunk_size=None"
                )
        present = [(table, dict(table)) for table, _ in self.tables]
        try:
            for table, values in self.tables:
                table.update(values)
            yield
        finally:
            for table, values in present:
                table.update(values)
