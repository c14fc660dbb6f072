"""Whatever PyG's module does with the rest of torch, the accelerated one does, and alike.

An accelerated layer that has a namesake in `gnnreduce.layers` is that layer.
"""

import copy
from contextlib import contextmanager, nullcontext

import pytest
import torch
from compat import tools, zoo
from layers.cases import tensors_in

from gnnreduce import accelerate

pytestmark = pytest.mark.filterwarnings("ignore")

# `make test` takes the cheap tools on every fourth subject, and these with the others.
QUICK = {
    "GraphSAGE": tools.DEPLOYING,
    "TransformerConv": [tools.onnx_by_tracing, tools.lowered],
    "GCNConv": [tools.traced, tools.scripted],
    "GATConv": [tools.scripted],
    "readouts": [tools.scripted, tools.traced],
    "FeaStConv": [tools.on_a_graph, tools.scripted],
    "FiLMConv": [tools.compiled_whole],
    "StdAggregation": [tools.scripted],
    "PNAConv-towers=2-edge_dim=8": [tools.vectorised_jacobian],
}
ALWAYS = tools.autocast_of_16_bits, tools.in_place, tools.on_a_graph


def pairs():
    for row, subject in enumerate(zoo.SUBJECTS):
        for column, tool in enumerate(tools.TOOLS):
            is_sampled = tool in tools.CHEAP and (row + column) % 4 == 0
            is_quick = is_sampled or tool in ALWAYS or tool in QUICK.get(subject.name, ())
            marks = () if is_quick else pytest.mark.slow
            name = f"{tool.__name__}-{subject}"
            yield pytest.param(subject, tool, False, marks=marks, id=name)
            if tool in tools.CHEAP and "edges" in subject.takes:
                marks = () if tool is tools.eager else marks
                yield pytest.param(subject, tool, True, marks=marks, id=f"{name}-fused")


def gap(actual, expected):
    """The size of the difference, as a share of that of all the expected tensors."""
    pairs = list(zip(tensors_in(actual), tensors_in(expected), strict=True))
    assert [(a.shape, a.dtype) for a, _ in pairs] == [(b.shape, b.dtype) for _, b in pairs]
    found, wanted = (
        torch.cat([t.double().flatten() for t in side]) for side in zip(*pairs, strict=True)
    )
    return ((found - wanted).norm() / wanted.norm()).item()


@contextmanager
def skipping_if_it_fails():
    try:
        yield
    except Exception as error:
        pytest.skip(f"so does PyG's fail: {type(error).__name__}")


@pytest.mark.parametrize(("subject", "tool", "is_fused"), list(pairs()))
def test_the_result_is_pygs(subject, tool, is_fused, request):
    if is_fused:
        request.getfixturevalue("fusing_at_any_size")
    theirs = subject.build().eval()
    example, inputs = subject.inputs(), subject.inputs(17, 60)
    if subject.name == "MeshCNNConv":  # Each of its nodes has exactly four edges.
        example, inputs = (
            (x, torch.stack([torch.randint(len(x), (4 * len(x),)), torch.arange(4 * len(x)) // 4]))
            for x, _ in (example, inputs)
        )
    ours = accelerate(copy.deepcopy(theirs))
    if tool not in tools.CHEAP:
        # These are slow, so PyG's model goes through them only to excuse a failure.
        deploys = tool in tools.DEPLOYING
        expected = theirs(*inputs) if deploys else tools.eager(theirs, example, inputs)
        try:
            assert gap(tool(ours, example, inputs), expected) < 1e-4
        except Exception:
            with skipping_if_it_fails():
                assert gap(tool(theirs, example, inputs), expected) < 1e-4
            raise
        return
    with nullcontext() if tool is tools.eager else skipping_if_it_fails():
        expected = tool(theirs, example, inputs)
    actual = tool(ours, example, inputs)
    if tool in tools.BY_REVERSE_MODE and "mul" in subject.name.lower().replace("multi", ""):
        expected = tools.BY_REVERSE_MODE[tool](theirs, inputs)  # torch's tangent of it is wrong.
    if tool in (tools.autocast, tools.autocast_of_16_bits):
        # Both round, in other places: ours may be no further from float32 than PyG's, or little.
        exact = tools.eager(theirs, example, inputs)
        gap(actual, expected)
        errors = [gap({k: v.float() for k, v in r.items()}, exact) for r in (actual, expected)]
        assert errors[0] < max(3 * errors[1], 0.15)
    else:
        assert gap(actual, expected) < 1e-4
