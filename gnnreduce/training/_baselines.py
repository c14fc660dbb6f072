"""What simpler means score on the test set: a constant, the labels alone, the features alone."""

from typing import Any

import torch
from torch import Tensor

from gnnreduce._sampling import take_rows
from gnnreduce.training._feeds.examples import Examples
from gnnreduce.training._feeds.whole import Feed
from gnnreduce.training._inputs import Features, to_bag_of_words
from gnnreduce.training._loop import Epoch, History, optimizer_for, validated
from gnnreduce.training._networks import MLP, Batch, layers
from gnnreduce.training._propagation import propagated_votes
from gnnreduce.training._settings import PROPAGATION, Settings, choose_settings
from gnnreduce.training._splits import parts_of
from gnnreduce.training._tasks.task import Task

# These bound the perceptron's cost, whatever the size of the graph.
_MOST_ROWS, _MOST_STEPS, _PATIENCE = 20_000, 200, 20


def baselines(feed: Feed, task: Task, split: Tensor, seed: int, quick: bool) -> dict[str, float]:
    """The mean merit of each. With `quick`, only of those that take no time."""
    train, val, test = parts_of(split, feed.device)
    examples, val_y, y = feed.examples, feed.y[val].cpu(), feed.y[test].cpu()
    constants = task.constants(feed.y[train].cpu())
    merits = {
        n: float(task.merits(row.expand(len(y), -1), y, y).mean()) for n, row in constants.items()
    }

    def merit(outputs: Tensor) -> float:
        """Of outputs for the validation and then the test set, decided on as a model's are."""
        calibration = task.calibration(outputs[: len(val)], val_y, is_final=True)
        checked, tested = calibration(outputs).split([len(val), len(test)])
        return float(task.with_rule(checked, val_y).merits(tested, y, y).mean())

    if not quick:
        scored = torch.cat([val, test])
        if not examples.collection:
            votes = propagated_votes(feed, task, train, scored)
            merits["label_propagation"] = merit(task.elected(votes))
        if examples.x is None and not examples.collection:  # It then has nothing to go by.
            merits["mlp_without_edges"] = next(iter(merits.values()))
        else:
            torch.manual_seed(seed)
            merits["mlp_without_edges"] = merit(_without_edges(feed, task, train, val, scored))
    return feed.team.from_first(merits)


def _without_edges(feed: Feed, task: Task, train: Tensor, val: Tensor, scored: Tensor) -> Tensor:
    """A perceptron needs no other rows than those that it learns from, and so no feed."""
    examples, device = feed.examples, feed.device
    x = _pooled(examples) if examples.collection else examples.x
    assert x is not None
    settings = choose_settings("mlp", False, examples.is_bag_of_words, task.name, {})
    # It may take as many steps as the model might.
    steps = feed.settings.epochs * feed.steps_per_epoch(len(train))
    steps = _MOST_STEPS if feed.settings.model == PROPAGATION else min(steps, _MOST_STEPS)

    no_edges: Any = None

    def rows(chosen: Tensor) -> Batch:
        return Batch(_rows(feed, x, chosen, settings), no_edges)

    train, val = (part[torch.randperm(len(part))[:_MOST_ROWS]] for part in (train, val))
    taught, checked, labels = rows(train), rows(val), feed.y[val].cpu()
    model = MLP(settings, x.size(1), task.width, settings.layers).to(device)
    optimizer, history = optimizer_for(model, settings, device), History(by_loss=task.by_loss)
    while len(history.epochs) < steps and history.waited < _PATIENCE:
        model.train().zero_grad()
        (task.loss(model(taught)[0], feed.y[train]) / len(train)).backward()
        optimizer.step()
        with torch.no_grad():
            outputs = model.eval()(checked)[0].cpu()
        history.add(Epoch(0, *validated(task, outputs, labels), 0), model.state_dict())
    assert history.best is not None
    model.load_state_dict(history.best[1])
    with torch.no_grad():
        return torch.cat([model(rows(part))[0].cpu() for part in scored.split(_MOST_ROWS)])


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
