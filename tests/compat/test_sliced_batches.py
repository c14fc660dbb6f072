"""Batches that are sliced from a dataset's storage, against PyG's own."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Subset
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader

from gnnreduce.compat._scripts.batches import NotSliceable, sliced_batch, slicing_loader

ATTRIBUTES = {
    "pos": lambda n, e: torch.randn(n, 3, dtype=torch.float64),
    "edge_index": lambda n, e: torch.randint(max(n, 1), (e, 2)).t(),
    "edge_attr": lambda n, e: torch.randn(e, 2, 2).bfloat16(),
    "face": lambda n, e: torch.randint(max(n, 1), (3, e // 2), dtype=torch.int32),
    "root_index": lambda n, e: torch.tensor(n // 2),
    "node_type": lambda n, e: torch.randint(3, (n,)),
    "mask": lambda n, e: torch.rand(n) < 0.5,
    "y": lambda n, e: torch.randn(1, 4),
    "label": lambda n, e: e,
    "score": lambda n, e: e / 2,
    "name": lambda n, e: f"graph of {n}",
    "x": lambda n, e: torch.randn(n, 5),
    "num_nodes": lambda n, e: n,
}


class Graphs(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(None, transform)
        self.data, self.slices = self.collate(graphs)


def graphs_of(sizes=((3, 4), (2, 1), (4, 6), (1, 2)), keys=("x", "edge_index", "y"), kind=Data):
    torch.manual_seed(0)
    graphs = [kind() for _ in sizes]
    for graph, size in zip(graphs, sizes, strict=True):
        for key in keys:
            graph[key] = ATTRIBUTES[key](*size)
    return graphs


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert ours.is_contiguous() == theirs.is_contiguous()
    elif isinstance(ours, (Data, HeteroData)):
        for pair in zip(ours.stores, theirs.stores, strict=True):
            assert_same(*({k: v for k, v in vars(s).items() if k != "_parent"} for s in pair))
    elif isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def epochs_of_both(dataset, **options):
    """Checks that two epochs and the random state after them are PyG's, and returns them."""
    loader, results = DataLoader(dataset, **options), []
    for each in slicing_loader(loader, lambda line: None), loader:
        torch.manual_seed(1)
        results.append([*each, *each, torch.rand(1)])
    assert_same(*results)
    return results


some_keys = st.lists(st.sampled_from(list(ATTRIBUTES)), unique=True)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 6)), min_size=2, max_size=8),
    keys=some_keys.filter(lambda keys: {"x", "pos", "num_nodes"} & set(keys)),
    follow=some_keys,
    exclude=st.just([]) | some_keys,
    views=st.lists(st.sampled_from(["shuffle", "repeat", "subset", "cache"]), max_size=3),
    batch_size=st.integers(1, 5),
    shuffle=st.booleans(),
)
def test_batches_are_those_of_pyg(sizes, keys, follow, exclude, views, batch_size, shuffle):
    dataset = Graphs(graphs_of(sizes, keys))
    for view in sorted(views, key=lambda view: view == "subset"):
        if view == "cache":
            dataset[0].extra = dataset[-1]
        elif view == "subset":
            dataset = Subset(dataset, torch.randperm(len(dataset)).numpy())
        else:
            dataset = dataset.shuffle() if view == "shuffle" else dataset[[1, -1, 0, 1]]
    options = {"batch_size": batch_size, "follow_batch": follow, "exclude_keys": exclude}
    ours, theirs = epochs_of_both(dataset, shuffle=shuffle, **options)
    assert_same(ours[0].to_data_list(), theirs[0].to_data_list())
    # PyG has now cached every item. This raises an error where the loader would fall back.
    whole = sliced_batch(dataset, range(len(dataset)), set(), set())
    assert_same(whole, next(iter(DataLoader(dataset, len(dataset)))))


def test_no_graph_is_taken_out_of_the_storage():
    dataset, lines = Graphs(graphs_of()), []
    assert len(list(slicing_loader(DataLoader(dataset, 3), lines.append))) == 2
    assert dataset._data_list is None and lines == ["Graphs: collated by slicing"]


def test_workers():
    epochs_of_both(Graphs(graphs_of()), batch_size=3, shuffle=True, num_workers=1)


class Pairs(Data):
    def __inc__(self, key, value, *args, **kwargs):
        return 7


class Doubled(Graphs):
    def get(self, index):
        return super().get(index).apply(lambda x: x * 2, "x")


def with_attribute(key, value):
    return Graphs([graph.update({key: value}) for graph in graphs_of()])


def changed(change):
    dataset = Graphs(graphs_of())
    list(dataset)
    change(dataset)
    return dataset


LEFT_TO_PYG = {
    "list": graphs_of,
    "one graph": lambda: Graphs(graphs_of()[:1]),
    "transform": lambda: Graphs(graphs_of(), lambda graph: graph.update({"z": torch.rand(1)})),
    "subclass": lambda: Graphs(graphs_of(kind=Pairs)),
    "get": lambda: Doubled(graphs_of()),
    "heterogeneous": lambda: Graphs([HeteroData(v={"x": graph.x}) for graph in graphs_of()]),
    "no node count": lambda: Graphs(graphs_of(keys=["y"])),
    "batch": lambda: with_attribute("cluster_batch", torch.tensor([0, 1])),
    "dict": lambda: with_attribute("extra", {"a": torch.ones(2)}),
    "numbers": lambda: with_attribute("extra", [1, 2]),
    "bool index": lambda: with_attribute("is_index", torch.tensor([True])),
    "new storage": lambda: changed(lambda d: d._data.update({"x": d._data.x + 1})),
    "new value": lambda: changed(lambda d: d._data_list[1].update({"y": torch.ones(1, 4)})),
    "new key": lambda: changed(lambda d: [g.update({"z": torch.ones(1)}) for g in d._data_list]),
    "reshaped": lambda: changed(lambda d: [graph.y.squeeze_() for graph in d]),
    "reordered": lambda: changed(lambda d: d._data_list.reverse()),
}


@pytest.mark.parametrize("name", LEFT_TO_PYG)
def test_what_is_not_certain_is_left_to_pyg(name):
    dataset = LEFT_TO_PYG[name]()
    with pytest.raises(NotSliceable):
        sliced_batch(dataset, range(len(dataset)), set(), set())
    epochs_of_both(dataset, batch_size=3, shuffle=True)


def test_writing_to_an_item_is_seen_and_writing_to_a_batch_is_not():
    dataset = changed(lambda dataset: dataset[1].x.zero_())
    epochs_of_both(dataset, batch_size=2)
    sliced_batch(dataset, [0], set(), set()).x.zero_()
    assert dataset[0].x.all()
