"""The sampler with kinds of node and edge, times and weights."""

import itertools
import math
import pickle
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torch_geometric.data import Data, HeteroData

from gnnreduce._sampling import Kind, Relation, draw
from gnnreduce.datasets import NeighborLoader

LEVEL = 1e-4
T = torch.tensor


def random_job(rng, timing, most_nodes=9, most_edges=40, most_seeds=4):
    counts, hops = rng.integers(1, most_nodes, 3), rng.integers(4)
    ids = (torch.int32, torch.int64)[rng.integers(2)]
    times = (torch.int64, torch.int32, torch.float32)[rng.integers(3)]

    def numbers(high, count, dtype):
        return T(rng.integers(high, size=count)).to(dtype)

    kinds, relations = [], []
    for count in counts:
        seeds = numbers(count, rng.integers(most_seeds), ids)
        time = numbers(9, count, times) if timing == "node" and rng.random() < 0.7 else None
        is_given = timing and (time is None or rng.random() < 0.5)
        kinds.append(Kind(seeds, time, numbers(9, len(seeds), torch.int64) if is_given else None))
    for source, target in rng.integers(3, size=(4, 2)).tolist():
        edges = rng.integers(most_edges)
        sources, targets = (numbers(counts[end], edges, torch.int64) for end in (source, target))
        time = numbers(9, edges, times) if timing == "edge" and rng.random() < 0.7 else None
        keys = time if kinds[source].time is None else kinds[source].time[sources]
        order = (targets * 9 + (0 if keys is None else keys.long())).argsort()
        indptr = torch.searchsorted(targets[order], torch.arange(counts[target] + 1)).to(ids)
        weight = numbers(3, edges, torch.float32) if rng.random() < 0.3 else None
        given = rng.integers(-1, 6, hops).tolist(), None if time is None else time[order], weight
        relations.append(Relation(source, target, indptr, sources[order].to(ids), *given))
    return kinds, relations


@pytest.mark.parametrize("seed", range(300))
def test_each_row_draws_what_a_loop_allows(seed):
    rng, timing = np.random.default_rng(seed), (None, "node", "edge")[seed % 3]
    kinds, relations = random_job(rng, timing, most_nodes=(9, 60)[seed % 2])
    replace, disjoint, is_last = rng.random(3) < [0.3, 1 if timing else 0.5, 0.4]
    strategy = "last" if is_last else "uniform"
    nodes, edges = draw(
        kinds, relations, seed, replace=replace, disjoint=disjoint, strategy=strategy
    )

    # For each kind, the (group, node) of each row.
    rows = [n.nodes.T.tolist() if disjoint else [[0, v] for v in n.nodes.tolist()] for n in nodes]
    bounds = [np.cumsum([0, *found.per_hop]) for found in nodes]
    now, groups, reached = [], itertools.count(), [[] for _ in kinds]
    for kind, own, known in zip(kinds, rows, reached, strict=True):
        known += [[next(groups) * int(disjoint), node] for node in kind.seeds.tolist()]
        assert own[: len(known)] == known
        if timing:
            now += (kind.time[kind.seeds] if kind.seed_time is None else kind.seed_time).tolist()
    for hop in range(len(relations[0].fanouts)):
        fresh = [set() for _ in kinds]
        for relation, found in zip(relations, edges, strict=True):
            source, target, indptr, sources, fanouts, time, weight, _ = relation
            time = time if kinds[source].time is None else kinds[source].time[sources]
            fanout, total = fanouts[hop], 0
            for row in range(*bounds[target][hop : hop + 2]):
                group, node = rows[target][row]
                allowed = list(range(indptr[node], indptr[node + 1]))
                if time is not None:
                    allowed = [at for at in allowed if time[at] <= now[group]]
                    allowed = allowed[-fanout:] if is_last and fanout > 0 else allowed
                if weight is not None and fanout >= 0:
                    allowed = [at for at in allowed if weight[at] > 0]
                is_own = found.edge_index[1] == row
                drawn, total = found.positions[is_own].tolist(), total + int(is_own.sum())
                assert set(drawn) <= set(allowed)
                if replace and fanout >= 0:
                    assert len(drawn) == fanout * bool(allowed)
                else:
                    assert len(set(drawn)) == len(drawn) == len(allowed[: fanout % 999])
                ends = [[group, int(sources[at])] for at in drawn]
                assert [rows[source][i] for i in found.edge_index[0, is_own]] == ends
                fresh[source] |= {tuple(end) for end in ends if end not in reached[source]}
            assert found.per_hop[hop] == total
        for kind, known in enumerate(reached):
            known += (new := rows[kind][bounds[kind][hop + 1] : bounds[kind][hop + 2]])
            assert sorted(map(tuple, new)) == sorted(fresh[kind])
    assert reached == rows
    for found in edges:
        assert (
            sum(found.per_hop) == len(found.positions) and (found.edge_index[1].diff() >= 0).all()
        )


@pytest.mark.parametrize("timing", [None, "node", "edge"])
def test_any_number_of_threads_gives_the_same(set_threads, timing):
    kinds, relations = random_job(np.random.default_rng(5), timing, 4000, 90_000, 900)
    relations, found = [each._replace(fanouts=[9, 7]) for each in relations], []
    for threads in 1, 2, 7:
        set_threads(threads)
        found.append(draw(kinds, relations, 3, disjoint=True))
    assert sum(len(edges.positions) for edges in found[0][1]) > 30_000
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


def star(fanout, degree, now=None, time=None, weight=None, draws=6000, **options):
    """The edges that each of many seeds at one hub draws."""
    seeds = torch.zeros(draws, dtype=torch.long)
    kind = Kind(seeds, None, None if now is None else torch.full((draws,), now))
    relation = Relation(1, 0, T([0, degree]), torch.arange(degree), [fanout], time, weight)
    return draw([kind, Kind()], [relation], 1, disjoint=True, **options)[1][0].positions.view(
        draws, -1
    )


@pytest.mark.parametrize("weights", [[1, 2, 0, 3, 4], [1e30, 1, 2, 1e15, 3], [1e-300] * 4])
@pytest.mark.parametrize(("fanout", "replace"), [(1, False), (3, False), (2, True)])
def test_weighted_draws_follow_their_law(weights, fanout, replace):
    weight, chances = T(weights, dtype=torch.float64), Counter()
    drawn = star(fanout, len(weights), weight=weight, replace=replace).sort(1).values.tolist()
    for edges in itertools.product(range(len(weights)), repeat=fanout):
        left, chance = list(weights), 1.0
        for edge in edges:
            chance *= left[edge] / math.fsum(left)
            left[edge] *= replace
        chances[tuple(sorted(edges))] += chance
    counts, likely = Counter(map(tuple, drawn)), [key for key in chances if chances[key] > 1e-9]
    assert set(counts) == set(likely)
    expected = [chances[key] * len(drawn) for key in likely]
    assert len(likely) == 1 or stats.chisquare([counts[k] for k in likely], expected).pvalue > LEVEL


def test_temporal_draws_are_uniform_over_the_past():
    drawn = star(2, 9, now=2, time=torch.arange(9) // 2).sort(1).values.tolist()
    counts = Counter(map(tuple, drawn))
    assert set(counts) == set(itertools.combinations(range(6), 2))
    assert stats.chisquare(list(counts.values())).pvalue > LEVEL


def test_times_keep_all_their_digits():
    assert star(-1, 3, 2**60 + 1, torch.arange(3) + 2**60, draws=1).tolist() == [[0, 1]]
    assert star(-1, 3, 2.0**60, torch.arange(3) + 2**60, draws=1).tolist() == [[0]]
    assert star(-1, 2, 2**60 - 1, T([0, 2.0**60]), draws=1).tolist() == [[0]]
    assert star(-1, 2, math.inf, T([0, 2**63 - 1]), draws=1).tolist() == [[0, 1]]
    assert star(-1, 3, 1, T([0.5, 1.0, 1.5]), draws=1).tolist() == [[0, 1]]
    assert star(-1, 3, -0.5, T([-1, 0, 1]), draws=1).tolist() == [[0]]


def test_times_that_change_between_calls_never_give_the_future():
    time, kind = T([1, 2, 3, 4]), Kind(T([0]), None, T([3]))
    job = [kind, Kind()], [Relation(1, 0, T([0, 4]), torch.arange(4), [-1], time)], 0
    assert draw(*job, disjoint=True)[1][0].positions.tolist() == [0, 1, 2]
    time.numpy()[0] = 9  # torch does not see this write.
    with pytest.raises(ValueError, match="edge_time is not sorted"):
        draw(*job, disjoint=True)
    time[:] = T([1, 2, 9, 8])
    with pytest.raises(ValueError, match="edge_time is not sorted"):
        draw(*job, disjoint=True)


@pytest.mark.parametrize(
    ("of_nodes", "of_edges", "message"),
    [
        ({"seeds": T([2])}, {}, "seed holds 2; expected ids from 0 to 1"),
        ({"seeds": T([0.0])}, {}, "seed has dtype"),
        ({}, {"sources": T([1, 5, 0])}, "col holds 5"),
        ({}, {"indptr": T([0, 4, 3])}, "rowptr is out of order at node 0"),
        ({}, {"fanouts": [-2]}, "num_neighbors holds -2"),
        ({}, {"weight": T([1, -1, 1])}, "edge_weight holds -1"),
        ({}, {"weight": T([1, math.nan, 1])}, "edge_weight holds -?nan"),
        ({}, {"weight": T([1])}, r"edge_weight has shape \(1,\); expected \(3,\)"),
        ({"seed_time": T([5])}, {"time": T([2, 9, 5])}, "edge_time is not sorted"),
        ({"seed_time": T([5])}, {"time": T([2, 3, math.nan])}, "or is NaN"),
        ({"seed_time": T([math.nan])}, {"time": T([1, 2, 3])}, "a seed's time is NaN"),
        ({"time": T([1, 2])}, {}, "node_time is not sorted"),
        ({"time": T([1])}, {}, "col holds 1; expected ids from 0 to 0"),
        ({}, {"time": T([1, 2, 3])}, "seed has no times"),
        ({"time": T([1, 1])}, {"time": T([1, 2, 3])}, "both node_time and edge_time"),
    ],
)
def test_bad_arguments_are_named(of_nodes, of_edges, message):
    relation = Relation(0, 0, T([0, 3, 3]), T([1, 1, 0]), [3])._replace(**of_edges)
    with pytest.raises(RuntimeError, match=message):
        draw([Kind(T([0]))._replace(**of_nodes)], [relation], 0, disjoint=True)


def timed_star():
    edge_index, times = T([[1, 2, 3], [0, 0, 0]]), T([9, 2, 5])
    return Data(
        edge_index=edge_index, stamp=times, born=T([5, 9, 2, 5]), w=T([1.0, 0, 1]), num_nodes=4
    )


@pytest.mark.parametrize(
    ("options", "sources"),
    [
        ({"time_attr": "stamp", "input_time": T([5])}, [2, 3]),
        ({"time_attr": "born"}, [2, 3]),
        ({"time_attr": "born", "input_time": T([4])}, [2]),
        ({"time_attr": "born", "weight_attr": "w"}, [3]),
        ({"time_attr": "born", "temporal_strategy": "last", "num_neighbors": [1]}, [3]),
        ({"weight_attr": "w", "disjoint": True}, [1, 3]),
    ],
)
def test_our_loader_takes_times_and_weights(options, sources):
    data = timed_star()
    loader = NeighborLoader(data, **{"num_neighbors": [3], "input_nodes": [0], **options})
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert sorted(batch.n_id[batch.edge_index[0]].tolist()) == sources
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert batch.batch.tolist() == [0] * len(batch.n_id)
    assert "time_attr" not in options or batch.stamp.max() <= batch.seed_time


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_attr": "stamp"}, "expected input_time too"),
        ({"time_attr": "when"}, "time_attr is 'when'"),
        ({"weight_attr": "born"}, "a value for each edge"),
        ({"input_time": T([1, 2, 3, 4])}, "without time_attr"),
        ({"time_attr": "born", "input_time": T([1])}, r"input_time has shape \(1,\)"),
        ({"temporal_strategy": "first"}, "temporal_strategy is 'first'"),
        ({"num_workers": -1}, "num_workers holds -1"),
        ({"data": HeteroData()}, "PyG's NeighborLoader takes it"),
    ],
)
def test_our_loader_names_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        NeighborLoader(**{"data": timed_star(), "num_neighbors": [1], **options})


def test_workers_give_the_same_batches_and_errors_and_then_stop():
    data = Data(x=torch.randn(3000, 4), edge_index=torch.randint(3000, (2, 40_000)))
    data.edge_index[1] = data.edge_index[1].sort().values  # They are then read where they lie.
    options = {"batch_size": 128, "shuffle": True, "seed": 0}
    loaders = [NeighborLoader(data, [5, 5], num_workers=count, **options) for count in (0, 3)]
    for _ in range(2):
        torch.testing.assert_close(*([batch.to_dict() for batch in each] for each in loaders))
    next(iter(loaders[1]))
    data.edge_index[0] = -7
    with pytest.raises(IndexError, match="edge_index holds -7"):
        list(loaders[1])
    workers = [thread for thread in threading.enumerate() if "gnnreduce-loader" in thread.name]
    assert not any(thread.join(30) or thread.is_alive() for thread in workers)
