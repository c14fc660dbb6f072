"""Lets a layer's code run a second time, unfused, with its effects made once."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from gnnreduce._base.errors import BadValueError
from gnnreduce._base.torch_private import is_ordinary, tensor_tables, version_of
from gnnreduce._fusion import RetryError, written_by

# A tensor that is a plain attribute is copied at each call only if it is as small as a statistic.
_MOST_COPIED = 2**12


def _memory_of(value: Any) -> int:
    """What a tensor shares with its views, its `data` and its `detach()`; 0 for anything else."""
    return value.untyped_storage().data_ptr() if is_ordinary(value) else 0


class Undo(TorchFunctionMode):
    """Keeps attributes, buffers and the random state. As a mode, it ends the run before a write to
    any other tensor that was there before, which it could not take back."""

    def __init__(self, modules: list[nn.Module], given: list[Tensor], device: torch.device) -> None:
        super().__init__()
        values = [each for module in modules for each in vars(module).values()]
        tables = [*map(vars, modules), *(each for each in values if type(each) is dict)]
        self.tables = [(each, each.copy()) for each in tables]
        self.lists = [(each, each.copy()) for each in values if type(each) is list]
        held = [each for each in values if type(each) is Tensor and is_ordinary(each)]
        copied = [each for each in held if each.numel() <= _MOST_COPIED and each.is_contiguous()]
        copied += (each for module in modules for each in tensor_tables(module)[1].values())
        self.buffers = [
            (each, each.detach().clone())
            for each in copied
            if each is not None and not is_lazy(each)
        ]
        safe = {id(each) for each in copied}
        self.versions = [
            (each, version_of(each))
            for each in (*given, *held)
            if id(each) not in safe and not each.is_inference()
        ]
        self.given = given
        self.writable = set(map(_memory_of, copied))  # and whatever the run allocates
        self.generators = [torch.default_generator]
        if device.type == "cuda":
            self.generators.append(torch.cuda.default_generators[device.index])
        self.random = [each.get_state() for each in self.generators]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for target in written_by(func, args, kwargs):
            if (memory := _memory_of(target)) and memory not in self.writable:
                raise RetryError("it writes to a tensor that it has not made")
        result = func(*args, **kwargs)
        for each in result if isinstance(result, tuple) else (result,):
            if (memory := _memory_of(each)) and memory not in self.writable:
                others = (*args, *kwargs.values(), *(self.given if types else ()))
                if memory not in map(_memory_of, others):
                    self.writable.add(memory)
        return result

    def restore(self, cause: str) -> None:
        if any(version_of(each) != version for each, version in self.versions):
            raise BadValueError(
                f"a layer must be run again unfused, as {cause}, but it has already changed an "
                "argument or a large attribute in native code; expected it to change a copy"
            )
        for table, values in self.tables:
            table.clear()
            table.update(values)
        for items, before in self.lists:
            items[:] = before
        for buffer, kept in self.buffers:
            buffer.data.copy_(kept)
        for generator, state in zip(self.generators, self.random, strict=True):
            generator.set_state(state)
