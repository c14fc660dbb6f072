"""Generated kernels agree with torch on programs that are written step by step, at any width."""

import random

import pytest
import torch
from fusion.test_rules import EXTREMES, KINKS

from gnnreduce._core import build_side
from gnnreduce._fusion.engines import eager
from gnnreduce._fusion.engines.domain import Domain
from gnnreduce._fusion.engines.gpu import passes
from gnnreduce._fusion.graph import values as v
from gnnreduce._fusion.graph.operations import OPERATIONS
from gnnreduce._fusion.graph.program import Goal, linearize
from gnnreduce._fusion.graph.values import Value

NODES, EDGES = 11, 83
WIDTHS = 1, 2, 3, 8, 12, 20, 32, 64, 72, 100, 192


def both(goals, edges, device, dtype=torch.float32):
    program, tensors, sides = linearize(goals)
    domain = Domain(sides, edges, device, dtype)
    return passes.run(program, tensors, domain), eager.run(program, tensors, domain)


class RandomProgram:
    def __init__(self, seed, device, dtype):
        self.draw, self.device, self.dtype = random.Random(seed), device, dtype
        ids = torch.randint(NODES, (2, EDGES), device=device)
        ids[0] = ids[0].sort().values if seed % 2 else ids[0]
        self.sides = [build_side(each, NODES, EDGES, "index") for each in ids]
        self.values = [self.leaf(self.draw.choice(WIDTHS)) for _ in range(2)]
        while len(self.values) < 10:
            new = self.step(self.draw.choice(self.values[-3:]))
            self.values += [new] * (new.width <= 400)

    def random(self, *shape):
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def leaf(self, width):
        op, rows = self.draw.choice(
            [("node", NODES), ("node", NODES), ("edge", EDGES), ("shared", 1)]
        )
        side = self.draw.choice(self.sides) if op == "node" else None
        return Value(op, width, tensor=self.random(rows, width), side=side)

    def divisor(self, number, most=64):
        return self.draw.choice([n for n in range(1, most + 1) if number % n == 0])

    def step(self, x):
        draw, groups = self.draw, self.divisor(x.width, 8)
        inner, kind = x.width // groups, draw.randrange(9)
        if kind == 0:
            start = draw.randrange(inner)
            return v.sliced(x, groups, start, draw.randint(1, inner - start))
        if kind == 1:
            return v.joined(
                [x, draw.choice([y for y in self.values if y.width % groups == 0])], groups
            )
        if kind == 2:
            return v.repeated(x, self.divisor(x.width), draw.choice([2, 3, 16]))
        if kind == 3:
            return v.folded(
                x, groups, self.divisor(inner, 200), draw.choice(["fold", "fold", "peak"])
            )
        if kind == 4:
            a = self.divisor(inner)
            return v.transposed(x, groups, a, self.divisor(inner // a))
        if kind < 7:
            width, is_transposed = draw.choice(WIDTHS[:-1]), draw.random() < 0.5
            skipped = 6 - kind  # A view's rows are not aligned.
            matrix = (self.random(inner, width + skipped) / inner**0.5)[:, skipped:]
            numbers = groups, is_transposed, None
            return Value(
                "linear", groups * width, (x,), numbers, matrix.t() if is_transposed else matrix
            )
        alike = [y for y in self.values if y.width == x.width]
        return v.apply("tanh", x * draw.choice([*alike, self.leaf(x.width)]) + 0.3)

    def goal(self, x):
        kind = self.draw.choice(
            ["keep", "sum", "sum", "sum all", "first max", "first min", "outer", "moments"]
        )
        if kind == "outer":
            y = self.draw.choice(self.values)
            groups = self.draw.choice([n for n in (1, 2, 3) if x.width % n == y.width % n == 0])
            return Goal(kind, (x, y), None, groups)
        has_side = kind == "sum" or kind.startswith("first")
        return Goal(kind, (x,), self.draw.choice(self.sides) if has_side else None)


def check_program(seed, device):
    torch.manual_seed(seed)
    dtype = torch.float64 if seed % 5 == 0 else torch.float32
    program = RandomProgram(seed, device, dtype)
    goals = [program.goal(x) for x in program.values[-3:]]
    found, expected = both(goals, EDGES, device, dtype)
    for at, goal in enumerate(goals):
        ours, theirs = found[2 * at], expected[2 * at]
        tolerance = (1e-12 if dtype is torch.float64 else 2e-5) * max(float(theirs.abs().max()), 1)
        if goal.kind.startswith("first"):
            winners, is_empty = found[2 * at + 1].long(), expected[2 * at + 1] < 0
            assert torch.equal(winners < 0, is_empty)
            ours = ours.masked_fill(is_empty, 0)
            messages = both([Goal("keep", goal.values)], EDGES, device, dtype)[1][0]
            won = messages.gather(0, winners.clamp(min=0)).masked_fill(is_empty, 0)
            torch.testing.assert_close(won, theirs, rtol=0, atol=tolerance)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program(gpu, seed):
    check_program(seed, gpu)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 400))
def test_many_more_random_programs(gpu, seed):
    check_program(seed, gpu)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_operation_at_kinks_and_extremes(gpu, dtype):
    numbers = torch.tensor([*KINKS, *EXTREMES, 1e-40], dtype=dtype, device=gpu)
    columns = torch.cartesian_prod(numbers, numbers).t()
    a, b = (Value("edge", 1, tensor=each[:, None].clone()) for each in columns)
    args = [(a,), (a, b), (a, b, a)]
    fields = {
        name: each.in_triton.count("{}") for name, each in OPERATIONS.items() if each.in_triton
    }
    fields = {
        name: n for name, n in fields.items() if dtype is torch.float32 or "round" not in name
    }
    goals = [Goal("keep", (v.apply(name, *args[max(n, 1) - 1]),)) for name, n in fields.items()]
    found, expected = both(goals, columns.shape[1], gpu, dtype)
    for name, ours, theirs in zip(fields, found[::2], expected[::2], strict=True):
        near = {"rtol": 8 * torch.finfo(dtype).eps, "atol": 1e-37, "equal_nan": True}
        torch.testing.assert_close(ours, theirs, **near, msg=lambda text, n=name: f"{n}: {text}")


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_an_infinity_or_a_nan_stays_in_its_own_row(gpu):
    x, weight = torch.randn(EDGES, 32, device=gpu), torch.randn(32, 32, device=gpu)
    x[5, 3], x[9, 4], x[-1, 0] = torch.inf, torch.nan, -torch.inf
    side = build_side(torch.arange(EDGES, device=gpu) // 4, 21, EDGES, "index")
    rows = Value("linear", 32, (Value("edge", 32, tensor=x),), (1, False, None), weight)
    goals = [Goal(kind, (rows,), side) for kind in ("sum", "first max")]
    found, expected = both([*goals, Goal("keep", (v.folded(rows, 4, 8, "peak"),))], EDGES, gpu)
    assert expected[0].isfinite().all(1).sum() == 18
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_dropout_has_the_mask_of_the_other_engines(gpu):
    seed = torch.tensor([[2**62 - 12345]], device=gpu)
    found, expected = both([Goal("keep", (Value("noise", 37, (), (0.3,), seed),))], EDGES, gpu)
    assert torch.equal(found[0], expected[0]) and 0.65 < found[0].mean() < 0.75


@pytest.mark.parametrize("kind", ["even min", "even max"])
def test_ties_are_counted(gpu, kind):
    rows = Value("edge", 5, tensor=torch.randint(3, (EDGES, 5), device=gpu).float())
    side = build_side(torch.arange(EDGES, device=gpu) % NODES, NODES, EDGES, "index")
    found, expected = both([Goal(kind, (rows,), side)], EDGES, gpu)
    assert all(map(torch.equal, found, expected)) and found[1].max() > 1
