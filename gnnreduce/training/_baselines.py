"""What simpler means score on the test set: a constant, the labels alone, the features alone."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gnnreduce._sampling import take_rows
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._inputs import Features, is_bag_of_words, to_bag_of_words
from gnnreduce.training._loop import Epoch, History, optimizer_for
from gnnreduce.training._networks import MLP, Batch, layers
from gnnreduce.training._settings import Settings, choose_settings
from gnnreduce.training._splits import parts_of
from gnnreduce.training._tasks.task import Task

_HOPS, _RETURN = 20, 0.1
# These bound the perceptron's cost, whatever the size of the graph.
_MOST_ROWS, _MOST_STEPS, _PATIENCE = 20_000, 200, 20


def baselines(feed: Feed, task: Task, split: Tensor, seed: int, quick: bool) -> dict[str, float]:
    """The mean merit of each. With `quick`, only of those that take no time."""
    train, val, test = parts_of(split, feed.device)
    examples, y = feed.examples, feed.y[test].cpu()
    constants = task.constants(feed.y[train].cpu())
    outputs = {name: row.expand(len(y), -1) for name, row in constants.items()}
    if not quick:
        if not examples.collection:
            outputs["label_propagation"] = _propagated(feed, task, train, test)
        if examples.x is None and not examples.collection:  # It then has nothing to go by.
            outputs["mlp_without_edges"] = next(iter(outputs.values()))
        else:
            torch.manual_seed(seed)
            outputs["mlp_without_edges"] = _without_edges(feed, task, train, val, test)
    merits = {name: float(task.merits(each, y, y).mean()) for name, each in outputs.items()}
    return feed.team.from_first(merits)


class _Spreading(nn.Module):
    """Zhou et al. (2004), which is APPNP's propagation with labels in place of a model's scores."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.spread, self.device = layers.APPNP(_HOPS, _RETURN), device

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert isinstance(batch.x, Tensor)
        out = self.spread(batch.x.to(self.device), *batch.edges)
        return out, out


def _propagated(feed: Feed, task: Task, train: Tensor, test: Tensor) -> Tensor:
    cast = task.votes(feed.y[train].cpu())
    votes = cast.new_zeros(feed.examples.nodes, cast.size(1)).index_copy_(0, train.cpu(), cast)
    voters = feed.serving(votes, replace(feed.settings, bag_of_words=False))
    found = voters.outputs(_Spreading(feed.device), test)
    # A node that no label reaches hears from all of them alike.
    return task.elected(torch.where(found.any(dim=1, keepdim=True), found, cast.mean(dim=0)))


def _without_edges(feed: Feed, task: Task, train: Tensor, val: Tensor, test: Tensor) -> Tensor:
    """A perceptron needs no other rows than those that it learns from, and so no feed."""
    examples, device = feed.examples, feed.device
    x = _pooled(examples) if examples.collection else examples.with_features(None)
    words = not examples.collection and is_bag_of_words(x)
    settings = choose_settings("mlp", False, words, task.name, {})
    # It may take as many steps as the model might.
    steps = min(_MOST_STEPS, feed.settings.epochs * feed.steps_per_epoch(len(train)))

    no_edges: Any = None

    def rows(chosen: Tensor) -> Batch:
        return Batch(_rows(feed, x, chosen, settings), no_edges)

    train, val = (part[torch.randperm(len(part))[:_MOST_ROWS]] for part in (train, val))
    taught, checked, labels = rows(train), rows(val), feed.y[val].cpu()
    model = MLP(settings, x.size(1), task.width, settings.layers).to(device)
    optimizer, history = optimizer_for(model, settings, device), History()
    while len(history.epochs) < steps and history.waited < _PATIENCE:
        model.train().zero_grad()
        (task.loss(model(taught)[0], feed.y[train]) / len(train)).backward()
        optimizer.step()
        with torch.no_grad():
            outputs = model.eval()(checked)[0].cpu()
        loss, merits = task.loss(outputs, labels), task.merits(outputs, labels, labels)
        history.add(Epoch(0, float(loss), float(merits.mean()), 0), model.state_dict())
    assert history.best is not None
    model.load_state_dict(history.best[1])
    with torch.no_grad():
        return torch.cat([model(rows(part))[0].cpu() for part in test.split(_MOST_ROWS)])


def _rows(feed: Feed, x: Tensor, chosen: Tensor, settings: Settings) -> Features:
    """Of a dense `x`, which may be on disk, each process reads only its own."""
    if x.is_sparse:
        rows = take_rows(x, chosen.cpu())
    else:
        own = take_rows(x, feed.own(chosen).cpu())
        rows = feed.joined(own.to(feed.device, torch.float32), chosen)
    return to_bag_of_words(rows, feed.device) if settings.bag_of_words else rows.to(feed.device)


def _pooled(examples: Examples) -> Tensor:
    """For each graph its size, and the sums and the means of its features, standardised."""
    sizes = examples.node_starts.diff()
    columns = [sizes[:, None].float()]
    if examples.x is not None:
        owner = torch.repeat_interleave(sizes)
        sums = layers.global_add_pool(examples.x.to_dense(), owner, len(sizes))
        columns += [sums, sums / columns[0].clamp(min=1)]
    pooled = torch.cat(columns, dim=1)
    return (pooled - pooled.mean(dim=0)) / pooled.std(dim=0).clamp(min=1e-6)
