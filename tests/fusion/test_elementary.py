"""The engine's own elementary functions, over the whole range of float32."""

import pytest
import torch

from gnnreduce._fusion import native
from gnnreduce._fusion.program import Domain, Goal, written_out
from gnnreduce._fusion.values import OPERATIONS, Value, apply

FUNCTIONS = "abs sqrt exp expm1 log log1p tanh sigmoid softplus erf sin cos"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_it_is_within_a_few_units_of_float64(instruction_set, name):
    sizes = torch.cat([torch.logspace(-44, 38, 4001), torch.linspace(0, 110, 4001)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan])])[:, None]
    program, tensors, _ = written_out([Goal("keep", (apply(name, Value("edge", 1, tensor=x)),))])
    found = native.run(program, tensors, Domain([], len(x), x.device))[0]
    expected = OPERATIONS[name].in_torch(x.double()).float()
    floor = 2e-7 if name in ("sin", "cos") else 1e-38
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=floor, equal_nan=True)
