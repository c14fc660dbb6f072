"""Makes the batches of PyG's `DataLoader` by slicing an in-memory dataset's own storage.

Such a dataset holds each attribute of all its graphs in one tensor. PyG cuts that into a `Data` for
each graph and joins those again; one gather for each attribute gives the same batch. Nothing is
kept from one batch to the next, so a change to the dataset is seen at once.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.data.storage import N_KEYS
from torch_geometric.loader import DataLoader
from torch_geometric.loader.dataloader import Collater

from gnnreduce._base.ranges import ranges, sizes_of, starts_of
from gnnreduce._base.torch_private import is_ordinary, never_traced

_ITEM_METHODS = "__getitem__", "__getitems__", "get", "indices", "len"


class NotSliceable(Exception):
    """Says why a batch must be left to PyG."""


class _Attribute(NamedTuple):
    """One attribute of all the graphs. It is a tensor, joined along `dim`, or a list of strings."""

    values: Any
    starts: Tensor
    dim: int
    holds_nodes: bool  # Its numbers are those of nodes, which a batch renumbers.


def slice_batches(tell: Callable[[str], object]) -> None:
    """Changes PyG's `DataLoader` for the rest of the process. `tell` gets lines for the report."""
    iterate = DataLoader.__iter__

    def __iter__(self: Any) -> Iterator[Any]:
        return iterate(slicing_loader(self, tell))

    DataLoader.__iter__ = __iter__


@never_traced
def slicing_loader(loader: Any, tell: Callable[[str], object]) -> Any:
    """A loader with the same samplers and generator that slices, or else `loader` itself."""
    dataset, _ = _without_subsets(loader.dataset, [])
    name = type(dataset).__name__
    try:
        _check_loader(loader)
        _attributes_of(dataset)
    except NotSliceable as reason:
        tell(f"{name}: collated by PyG: {reason}")
        return loader
    tell(f"{name}: collated by slicing")
    twin = copy.copy(loader)
    # torch refuses to set the dataset of a loader that has been made.
    vars(twin).update(dataset=_Batches(loader.dataset, loader.collate_fn), collate_fn=_unchanged)
    return twin


def _check_loader(loader: Any) -> None:
    if type(loader) is not DataLoader or type(loader.collate_fn) is not Collater:
        raise NotSliceable("the loader has a class or a collate_fn of its own")
    if loader.batch_sampler is None:
        raise NotSliceable("the loader has no batch size")
    if loader.persistent_workers or (loader.num_workers and loader.worker_init_fn):
        raise NotSliceable("the loader has persistent workers or a worker_init_fn")


class _Batches:
    """A dataset that answers torch's request for several items with their finished batch."""

    def __init__(self, dataset: Any, collater: Any) -> None:
        self.dataset, self.collater = dataset, collater

    def __len__(self) -> int:
        return len(self.dataset)

    @never_traced
    def __getitems__(self, positions: Sequence[Any]) -> Any:
        follow, exclude = self.collater.follow_batch or (), self.collater.exclude_keys or ()
        try:
            return sliced_batch(self.dataset, positions, set(follow), set(exclude))
        except NotSliceable:
            pass
        return self.collater([self.dataset[position] for position in positions])


def _unchanged(batch: Any) -> Any:
    return batch


def sliced_batch(
    dataset: Any, positions: Sequence[Any], follow: set[str], exclude: set[str]
) -> Any:
    """PyG's batch of these items. `follow` and `exclude` are `follow_batch` and `exclude_keys`."""
    dataset, positions = _without_subsets(dataset, positions)
    attributes = _attributes_of(dataset)
    ids = _stored_ids(dataset, positions)
    chosen = torch.tensor(ids)
    stored_counts = _stored_node_counts(dataset)
    if stored_counts is None:
        counts = None
        nodes = sizes_of(attributes[_node_key(attributes)].starts, chosen)
    else:
        counts = [stored_counts[at] for at in ids]
        if set(map(type, counts)) != {int}:
            raise NotSliceable("num_nodes is not an int")
        nodes = torch.tensor(counts)
    _check_cached_items(dataset, attributes, ids, counts)
    node_starts = starts_of(nodes)

    batch, slices, increments = Batch(), {}, {}
    for key, attribute in attributes.items():
        if key in exclude:
            continue
        batch[key], owner, slices[key], increments[key] = _sliced(attribute, chosen, node_starts)
        if key in follow:
            batch[f"{key}_batch"], batch[f"{key}_ptr"] = owner, slices[key].clone()
    if counts is not None and "num_nodes" not in exclude:
        batch._num_nodes, batch.num_nodes = counts, sum(counts)
    batch.batch, batch.ptr = torch.repeat_interleave(nodes), node_starts
    batch._num_graphs, batch._slice_dict, batch._inc_dict = len(ids), slices, increments
    return batch


def _sliced(
    attribute: _Attribute, chosen: Tensor, node_starts: Tensor
) -> tuple[Any, Tensor, Tensor, Tensor | None]:
    """The chosen graphs' values, each entry's graph, where each graph starts, and what was added
    to its values."""
    values, starts, dim, holds_nodes = attribute
    if isinstance(values, list):
        count = len(chosen)
        strings = [values[at] for at in chosen.tolist()]
        if type(strings[0]) is not str:
            raise NotSliceable("a list holds more than strings")
        return strings, torch.arange(count), torch.arange(count + 1), None
    entries, owner, _ = ranges(starts, chosen)
    if dim:  # `index_select` is several times slower along the last dimension.
        values = values.gather(dim, entries.expand(*values.shape[:-1], -1))
    else:
        values = values.index_select(0, entries)
    increments = node_starts[:-1].clone() if holds_nodes else torch.zeros_like(chosen)
    if holds_nodes:
        values += increments.index_select(0, owner)
    return values, owner, starts_of(sizes_of(starts, chosen)), increments


def _without_subsets(dataset: Any, positions: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """Looks through the wrappers that `torch.utils.data.random_split` makes."""
    while type(dataset) is Subset:
        dataset, positions = dataset.dataset, [dataset.indices[at] for at in positions]
    return dataset, positions


def _stored_ids(dataset: Any, positions: Sequence[Any]) -> list[int]:
    """Where the items of a subset, or of a shuffled dataset, are in the storage."""
    if not all(issubclass(kind, Integral) for kind in set(map(type, positions))):
        raise NotSliceable("the sampler gives other things than integers")
    indices = dataset.indices()
    ids = [int(indices[at]) for at in positions]
    if not ids or min(ids) < 0 or max(ids) >= dataset.len():
        raise NotSliceable("the batch is empty, or an index is out of range")
    return ids


def _attributes_of(dataset: Any) -> dict[str, _Attribute]:
    """What each of the dataset's items has, in the items' order."""
    if not isinstance(dataset, InMemoryDataset):
        raise NotSliceable("it is not an InMemoryDataset")
    for name in _ITEM_METHODS:
        method = getattr(type(dataset), name, None)
        if name in vars(dataset) or method is not getattr(InMemoryDataset, name, None):
            raise NotSliceable(f"it has its own {name}")
    if dataset.transform is not None:
        raise NotSliceable("it has a transform")
    data = dataset._data
    if type(data) is not Data:
        raise NotSliceable(f"its graphs are {type(data).__name__}, and not Data")
    if dataset.len() < 2:
        raise NotSliceable("it has fewer than two graphs")
    if torch.get_default_device().type != "cpu":
        raise NotSliceable("the default device is not the CPU")
    stored = data.to_dict()
    attributes = {
        key: _attribute(data, key, stored[key], starts, dataset.len())
        for key, starts in dataset.slices.items()
        if key in stored
    }
    if _stored_node_counts(dataset) is None:
        _node_key(attributes)
    return attributes


def _attribute(data: Any, key: Any, values: Any, starts: Any, graphs: int) -> _Attribute:
    # PyG has rules of its own for these names.
    if not isinstance(key, str) or key in ("num_nodes", "ptr") or "batch" in key:
        raise NotSliceable(f"it has an attribute named {key!r}")
    if not (_is_plain(starts) and starts.dtype == torch.int64 and starts.shape == (graphs + 1,)):
        raise NotSliceable(f"{key} is nested, or its slices are not one for each graph")
    if type(values) is list and values and type(values[0]) is str and key not in N_KEYS:
        return _Attribute(values, starts, 0, False)
    # `cat` keeps a layout such as channels-last, which takes four dimensions or more.
    if not _is_plain(values) or not values.dim() or (values.dim() > 3 and values.stride(-1) != 1):
        raise NotSliceable(f"{key} is neither a plain tensor on the CPU nor strings")
    holds_nodes = "index" in key or key == "face"
    if holds_nodes and values.dtype not in (torch.int32, torch.int64):
        raise NotSliceable(f"{key} is {values.dtype}, and not int32 or int64")
    return _Attribute(values, starts, data.__cat_dim__(key, values) % values.dim(), holds_nodes)


def _is_plain(value: Any) -> bool:
    return is_ordinary(value) and value.is_cpu and not value.requires_grad


def _stored_node_counts(dataset: Any) -> Any:
    """Each graph's `num_nodes`, if the graphs were given one."""
    return getattr(dataset._data.stores[0], "_num_nodes", None)


def _node_key(attributes: dict[str, _Attribute]) -> str:
    """The attribute from which PyG counts a graph's nodes."""
    if "x" not in attributes and "pos" not in attributes:
        raise NotSliceable("its graphs have no x, pos or num_nodes")
    return next(key for key in attributes if key in N_KEYS)


def _check_cached_items(
    dataset: Any, attributes: dict[str, _Attribute], ids: list[int], counts: list[int] | None
) -> None:
    """PyG keeps each item that was asked for, and serves that from then on. It equals the storage
    for certain only while its tensors are still the same views of it."""
    cache = getattr(dataset, "_data_list", None)
    places = [] if cache is None else [i for i, at in enumerate(ids) if cache[at] is not None]
    if not places:
        return
    assert cache is not None
    cached = [ids[place] for place in places]
    items: list[Any] = [cache[at].to_dict() if type(cache[at]) is Data else {} for at in cached]
    keys = [*attributes] if counts is None else [*attributes, "num_nodes"]
    is_same = all(list(item) == keys for item in items) and all(
        _are_stored([item[key] for item in items], attribute, cached)
        for key, attribute in attributes.items()
    )
    if is_same and counts is not None:
        is_same = [item["num_nodes"] for item in items] == [counts[place] for place in places]
    if not is_same:
        raise NotSliceable("a cached item differs from the storage")


def _are_stored(parts: list[Any], attribute: _Attribute, ids: list[int]) -> bool:
    """Whether `parts` are these graphs' own pieces of the attribute, and not merely equal ones."""
    values, starts, dim, _ = attribute
    if isinstance(values, list):
        return all(part is values[at] for part, at in zip(parts, ids, strict=True))
    chosen, strides, dtype = torch.tensor(ids), values.stride(), values.dtype
    addresses = starts[chosen] * (strides[dim] * values.element_size()) + values.data_ptr()
    before, after = tuple(values.shape[:dim]), tuple(values.shape[dim + 1 :])
    sizes = sizes_of(starts, chosen).tolist()
    return all(
        type(part) is Tensor
        and part.dtype == dtype
        and not part.requires_grad
        and part.shape == (*before, size, *after)
        and ((part.data_ptr() == address and part.stride() == strides) or not part.numel())
        for part, size, address in zip(parts, sizes, addresses.tolist(), strict=True)
    )
