"""Turns an exported program into one that runs without gnnreduce."""

import warnings

import torch

from gnnreduce._base.errors import BadTypeError
from gnnreduce._core.registration.standard import FORMS


def lower(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Replaces gnnreduce's operators in an exported program with standard ATen operators.

    The result can be saved, compiled by AOTInductor or converted to ONNX, and runs where gnnreduce
    is not installed. The standard operators allocate a message for each edge, as PyG does, so they
    lack the speed of gnnreduce's kernels.

    The neighbour searches, `fps` and `grid_cluster` have no standard form and stay in the program,
    which then still needs gnnreduce, as a warning says. To avoid that, build the graph outside the
    exported model.

    Args:
        program: The result of `torch.export.export`. It is not changed.

    Returns:
        A new `ExportedProgram` with the same inputs and outputs.

    Example:
        >>> from gnnreduce.layers import SAGEConv
        >>> inputs = torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> program = torch.export.export(SAGEConv(4, 2), inputs)
        >>> "ops.gnnreduce" in program.graph_module.code
        True
        >>> "ops.gnnreduce" in lower(program).graph_module.code
        False
    """
    if not isinstance(program, torch.export.ExportedProgram):
        raise BadTypeError(
            f"program is a {type(program).__name__}; expected the result of torch.export.export"
        )
    table = {getattr(torch.ops.gnnreduce, name).default: form for name, form in FORMS.items()}
    lowered = program.run_decompositions(table)
    targets = {str(node.target) for node in lowered.graph.nodes}
    if left := sorted(name for name in targets if name.startswith("gnnreduce.")):
        warnings.warn(
            f"The lowered program still needs gnnreduce, as {', '.join(left)} cannot be written "
            "in standard operators. Build the graph outside the model, and pass its edges in.",
            stacklevel=2,
        )
    return lowered
