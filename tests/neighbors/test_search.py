"""The searches, against all pairs in NumPy."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import gnnreduce as gr
from gnnreduce._backends.composed import neighbors as composed

SHAPES = "uniform", "clusters", "duplicates", "line", "outliers"


def whole_points(rng, shape, count, dims, dtype):
    """Their squared distances are exact in `dtype`, and often tied."""
    points = rng.integers(-12, 13, (count, dims))
    if shape == "clusters":
        points = points // 4 + rng.integers(-150, 150, (4, dims))[rng.integers(4, size=count)]
    elif shape == "duplicates":
        points = points[rng.integers(min(count, 3) or 1, size=count)]
    elif shape == "line":
        points = np.arange(count)[:, None] * (np.arange(dims) == 0)
    elif shape == "outliers":
        points[rng.random(count) < 0.02, 0] = 2**11 if dtype == torch.float32 else 2**25
    return torch.from_numpy(points).to(dtype)


def all_pairs(x, y, batch_x, batch_y, most, r=math.inf, own=None, metric="sqeuclidean"):
    """`own` is "first" or "skip" for a point's pair with itself."""
    keys = cdist(y.double().numpy(), x.double().numpy(), metric)
    keys[batch_y.numpy()[:, None] != batch_x.numpy()] = math.inf
    if own:
        np.fill_diagonal(keys, -1 if own == "first" else math.inf)
    order = keys.argsort(1, kind="stable")[:, :most]
    rows, ranks = (np.take_along_axis(keys, order, 1) < r * r).nonzero()
    return torch.from_numpy(np.stack([rows, order[rows, ranks]]))


def random_batch(rng, shape, dims, dtype):
    sizes = rng.choice([0, 1, 5, 17, 40, 150, 700], 4)
    points = torch.cat([whole_points(rng, shape, size, dims, dtype) for size in sizes])
    return points, torch.repeat_interleave(torch.from_numpy(sizes))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(6))
def test_searches_equal_all_pairs(engine, shape, seed):
    rng = np.random.default_rng([seed, SHAPES.index(shape)])
    dims, dtype = (3, 3, 1, 2, 5, 19)[seed], (torch.float32, torch.float64)[rng.integers(2)]
    (x, batch_x), (y, batch_y) = (random_batch(rng, shape, dims, dtype) for _ in range(2))
    k, cap = rng.choice([1, 2, 16, 50, 300]), rng.choice([1, 8, 32, 10**9])
    r = float(rng.choice([1, 2.5, 3]) * dims)
    a, b, of_a, of_b = (values.to(engine) for values in (x, y, batch_x, batch_y))
    for ours, theirs in [
        (gr.knn(a, b, k, of_a, of_b), all_pairs(x, y, batch_x, batch_y, k)),
        (gr.radius(a, b, r, of_a, of_b, cap), all_pairs(x, y, batch_x, batch_y, cap, r)),
        (gr.knn(a, a, k, of_a, of_a), all_pairs(x, x, batch_x, batch_x, k, own="first")),
        (gr.knn_graph(a, k, of_a).flip(0), all_pairs(x, x, batch_x, batch_x, k, own="skip")),
        (
            gr.radius_graph(a, r, of_a, True, cap, "target_to_source"),
            all_pairs(x, x, batch_x, batch_x, cap, r, "first"),
        ),
        (
            gr.radius_graph(a, r, of_a, max_num_neighbors=cap).flip(0),
            all_pairs(x, x, batch_x, batch_x, cap, r, "skip"),
        ),
    ]:
        assert torch.equal(ours.cpu(), theirs)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dims", [3, 24])
def test_any_number_of_threads_gives_the_same(set_threads, shape, dims):
    x = whole_points(np.random.default_rng(0), shape, 2500, dims, torch.float64)
    batch = (torch.arange(2500) >= 2100).long()
    expected = all_pairs(x, x, batch, batch, 20, own="skip").flip(0)
    for threads in 1, 2, 3, 7:
        set_threads(threads)
        assert torch.equal(gr.knn_graph(x, 20, batch), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_deep_tree_finds_what_scipy_does(instruction_set, dtype):
    torch.manual_seed(0)
    x = (torch.randn(20_000, 3) * torch.rand(20_000, 1) ** 3 + 5).to(dtype)
    x[::5000] *= 1e12
    rows, found = gr.knn(x, y := x[::3].clone(), 9)
    distances = (x.double()[found] - y.double()[rows]).norm(dim=1).view(-1, 9)
    expected = cKDTree(x.double()).query(y.double(), 9)[0]
    torch.testing.assert_close(distances, torch.from_numpy(expected), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 2.0**100),
        (torch.float32, 2.0**-100),
        (torch.float64, 2.0**900),
        (torch.float64, 2.0**-900),
        (torch.float16, 1024),
        (torch.bfloat16, 1),
        (torch.int32, 2**20),
    ],
)
def test_the_scale_and_the_dtype_change_nothing(device, dtype, scale):
    x = whole_points(np.random.default_rng(0), "uniform", 200, 3, torch.float64).to(device)
    scaled = (x * scale).to(dtype)
    assert torch.equal(gr.knn_graph(scaled, 5), gr.knn_graph(x, 5))
    assert torch.equal(gr.radius_graph(scaled, 4.5 * scale), gr.radius_graph(x, 4.5))
    assert torch.equal(gr.fps(scaled, random_start=False), gr.fps(x, random_start=False))


@pytest.mark.parametrize("dims", [3, 40])
def test_cosine(device, dims):
    torch.manual_seed(0)
    x, y = torch.randn(300, dims).double(), torch.randn(150, dims).double()
    expected = all_pairs(x, y, torch.zeros(300), torch.zeros(150), 7, metric="cosine")
    x *= 10.0 ** torch.randint(-30, 30, (300, 1)).double()
    assert torch.equal(gr.knn(x.to(device), y.to(device), 7, cosine=True).cpu(), expected)


def test_a_zero_vector_is_at_a_right_angle_to_all(device):
    x = torch.tensor([[-1, 0.1], [0, 0], [1, 3], [1, 0]], device=device)
    assert gr.knn(x, x[3:], 4, cosine=True)[1].tolist() == [3, 2, 1, 0]
    for dtype in torch.float32, torch.float64:
        x, y = torch.randn(500, 3, dtype=dtype).to(device), x.new_zeros(200, 3, dtype=dtype)
        assert gr.knn(x, y, 3, cosine=True)[1].tolist() == [0, 1, 2] * 200


def test_a_batch_of_floats_and_the_largest_cap():
    x, batch = torch.arange(4.0), torch.tensor([0.0, 0, 1, 1])
    assert gr.radius_graph(x, 9, batch, False, 2**63 - 1).tolist() == [[1, 0, 3, 2], [0, 1, 2, 3]]


def test_nearest(device):
    torch.manual_seed(0)
    x, y = torch.randn(400, 3).double(), torch.randn(300, 3).double()
    batch_x, batch_y = torch.arange(400) // 200 * 2, torch.arange(300) // 100
    found = gr.nearest(*(values.to(device) for values in (x, y, batch_x, batch_y)))
    assert torch.equal(found.cpu(), all_pairs(y, x, batch_y, batch_x, 1)[1])


def test_the_cases_from_reports(default_device):
    points = torch.tensor
    assert gr.knn_graph(torch.zeros(4), 1).tolist() == [[1, 0, 0, 0], [0, 1, 2, 3]]
    assert gr.knn(points([-1.0, 1, 5]), points([0.0]), 1).tolist() == [[0], [0]]
    graph = gr.knn_graph(points([0.0, 1, 7, 8]), 1, points([0, 0, 2, 2]))
    assert graph.tolist() == [[1, 0, 3, 2], [0, 1, 2, 3]]
    for none in torch.empty(0), torch.empty(0, 3):
        assert gr.knn_graph(none, 1, torch.empty(0, dtype=torch.long)).shape == (2, 0)
        assert gr.nearest(none, none).shape == gr.fps(none).shape == (0,)
    graph = gr.radius_graph(points([0.0, 1, 3]), 9, max_num_neighbors=1)
    assert graph.tolist() == [[1, 0, 1], [0, 1, 2]]
    assert len(gr.fps(torch.arange(25.0), ratio=7 / 25)) == 7
    assert len(gr.fps(torch.arange(25.0), ratio=points(7 / 25))) == 7
    edge_index, shifts = gr.periodic_radius_graph(torch.zeros(1, 3), 1.1, torch.eye(3))
    assert edge_index.tolist() == [[0] * 6] * 2
    assert sorted(shifts.tolist()) == sorted(torch.cat([torch.eye(3), -torch.eye(3)]).tolist())


def test_a_view_of_the_same_points_is_the_same_and_a_copy_is_not():
    x = torch.zeros(3, 5, requires_grad=True)
    assert gr.knn(x[:, :2], x.detach()[:, :2], 1)[1].tolist() == [0, 1, 2]
    assert gr.knn(x, x.clone(), 1)[1].tolist() == [0, 0, 0]


def test_other_devices_take_bounded_blocks(monkeypatch):
    monkeypatch.setattr(composed, "BLOCK_DISTANCES", 600)
    monkeypatch.setattr(gr._backends.CPU, "search", composed.search_in_blocks, raising=False)
    sizes = torch.tensor([3, 0, 9, 200, 4, 4, 30])
    x = whole_points(np.random.default_rng(0), "uniform", 250, 2, torch.float32)
    batch = torch.repeat_interleave(sizes)
    with torch.profiler.profile(profile_memory=True) as profile:
        found = gr.knn(x, x, 1, batch, batch)
    assert max(event.self_cpu_memory_usage for event in profile.events()) <= 8 * 600
    assert torch.equal(found, all_pairs(x, x, batch, batch, 1, own="first"))


def farthest_by_loop(points, first, count):
    keys, taken = np.full(len(points), math.inf), [first]
    while len(taken) < count:
        keys = np.minimum(keys, ((points - points[taken[-1]]) ** 2).sum(1))
        keys[taken[-1]] = -1
        taken.append(int(keys.argmax()))
    return taken


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(4))
def test_fps_equals_a_loop(engine, shape, seed, set_threads):
    rng, dtype = np.random.default_rng(seed), (torch.float32, torch.float64)[seed % 2]
    x, batch = random_batch(rng, shape, (3, 1, 3, 12)[seed], dtype)
    set_threads(seed + 1)
    ratio = (0.25, 1.0, 0.5, 0.125)[seed]
    found = gr.fps(x.to(engine), batch.to(engine), ratio).tolist()
    for graph in batch.unique():
        ids = (batch == graph).nonzero()[:, 0]
        own = [found.pop(0) - int(ids[0]) for _ in range(math.ceil(len(ids) * ratio))]
        assert own == farthest_by_loop(x[ids].numpy(), own[0], len(own))
    assert not found


def test_fps_starts_anywhere_by_the_seed_and_takes_pointers():
    x, starts = torch.arange(8.0), []
    for seed in [*range(60), 0]:
        torch.manual_seed(seed)
        starts.append(gr.fps(x, ratio=0.1).item())
    assert set(starts) == set(range(8)) and starts[0] == starts[-1]
    ratios = torch.tensor([1, 0.4])
    assert gr.fps(x, None, ratios, False, ptr=[0, 3, 8]).tolist() == [0, 2, 1, 3, 7]


X, IDS = torch.rand(4, 3), torch.tensor([0, 0, 1, 1])
NAN = torch.tensor([[0, 0, 0], [0, math.nan, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gr.knn(NAN, X, 1), "x holds nan in row 1"),
        (lambda: gr.radius(X, NAN.nan_to_num(-math.inf), 1), "y holds -inf in row 1"),
        (lambda: gr.nearest(NAN, X), "x holds nan"),
        (lambda: gr.fps(NAN), "src holds nan"),
        (lambda: gr.knn_graph(X, 1, IDS.flip(0)), "batch is not sorted: 1 comes before 0"),
        (lambda: gr.fps(X, IDS - 1), "batch holds -1"),
        (lambda: gr.knn_graph(X, 1, IDS, batch_size=1), "batch holds 1; .* 0 to 0"),
        (lambda: gr.knn_graph(X, 1, IDS * 2**40), "batch holds 1099511627776"),
        (lambda: gr.knn_graph(X, 1, IDS[:3]), r"batch has shape \(3,\)"),
        (lambda: gr.knn_graph(X, 1, IDS / 2), "batch holds fractions"),
        (lambda: gr.knn(X, X, 1, IDS), "x is divided into graphs, and y is not"),
        (lambda: gr.knn(X, X[:, :2], 1), "y has 2 dims; expected 3"),
        (lambda: gr.knn(X, X.numpy(), 1), "y is a ndarray"),
        (lambda: gr.knn_graph(X[None], 1), r"x has shape \(1, 4, 3\)"),
        (lambda: gr.knn_graph(X, -1), "k is -1"),
        (lambda: gr.knn_graph(X, 1, flow="up"), "flow is 'up'"),
        (lambda: gr.radius_graph(X, math.nan), "r is nan"),
        (lambda: gr.radius_graph(X, "1"), "r is '1'"),
        (lambda: gr.nearest(X, X, IDS, IDS * 0), "point 2 of x is in a graph with no point of y"),
        (lambda: gr.fps(X, ratio=1.5), "ratio is 1.5"),
        (lambda: gr.fps(X, ptr=[0, 5, 4]), r"ptr is \[0 5 4\]"),
        (lambda: gr.fps(X, ptr=[0, 9]), "rise from 0 to 4"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
