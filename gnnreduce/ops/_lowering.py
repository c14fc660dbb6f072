"""Turns an exported program into one that runs without gnnreduce."""

import torch

from gnnreduce._base.errors import BadTypeError
from gnnreduce._core.registration.standard import FORMS


def lower(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """An exported program with standard ATen operators in place of gnnreduce's.

    It can be saved, compiled by AOTInductor or converted to ONNX, and runs where gnnreduce is not
    installed.

    >>> from gnnreduce.layers import SAGEConv
    >>> inputs = torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
    >>> program = torch.export.export(SAGEConv(4, 2), inputs)
    >>> ["ops.gnnreduce" in each.graph_module.code for each in (program, lower(program))]
    [True, False]
    """
    if not isinstance(program, torch.export.ExportedProgram):
        raise BadTypeError(
            f"program is a {type(program).__name__}; expected the result of torch.export.export"
        )
    table = {getattr(torch.ops.gnnreduce, name).default: form for name, form in FORMS.items()}
    return program.run_decompositions(table)
