"""The engine's own elementary functions, and softmax, over the whole range of float32."""

import pytest
import torch

import gnnreduce as gr
from gnnreduce._fusion.engines import native
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import Goal, linearize
from gnnreduce._fusion.graph.values import Value, apply

FUNCTIONS = "abs sqrt exp expm1 log log1p tanh sigmoid softplus erf sin cos"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_it_is_within_a_few_units_of_float64(instruction_set, name):
    sizes = torch.cat([torch.logspace(-44, 38, 4001), torch.linspace(0, 110, 4001)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan])])[:, None]
    program, tensors, _ = linearize([Goal("keep", (apply(name, Value("edge", 1, tensor=x)),))])
    found = native.run(program, tensors, Domain([], len(x), x.device))[0]
    expected = OPERATIONS[name].in_torch(x.double()).float()
    floor = 2e-7 if name in ("sin", "cos") else 1e-38
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=floor, equal_nan=True)


@pytest.mark.parametrize("softmax", [gr.scatter_softmax, gr.scatter_log_softmax])
@pytest.mark.parametrize("extreme", [-torch.inf, torch.inf, torch.nan, 1e30])
def test_a_wide_softmax_of_extreme_scores_is_the_operators(softmax, extreme):
    def block(scores, ids):
        return gr.scatter_sum(
            softmax(scores[torch.arange(7)] * 2, ids, 0, dim_size=4), ids % 2, 0, dim_size=2
        )

    scores, ids = torch.randn(7, 20), torch.tensor([0, 0, 0, 1, 1, 2, 2])
    scores[[0, 3, 4], :10] = extreme
    fused = torch.compile(block, backend="gnnreduce")
    torch.testing.assert_close(fused(scores, ids), block(scores, ids), equal_nan=True)
    assert [place.fused for place in gr.fusion_report(fused, scores, ids)] == [True]
