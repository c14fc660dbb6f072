"""Label propagation, which is both a baseline and a candidate of the search."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from gnnreduce.training._feeds.whole import Feed, ModelInputs
from gnnreduce.training._networks import Batch, layers
from gnnreduce.training._settings import HOPS
from gnnreduce.training._tasks.task import Task

_RETURN = 0.1


class _Spreading(nn.Module):
    """Zhou et al. (2004), which is APPNP's propagation with labels in place of a model's scores."""

    def __init__(self, hops: int, device: torch.device) -> None:
        super().__init__()
        self.spread, self.device = layers.APPNP(hops, _RETURN), device

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert isinstance(batch.x, Tensor)
        out = self.spread(batch.x.to(self.device), *batch.edges)
        return out, out


def propagated_votes(
    feed: Feed, task: Task, train: Tensor, chosen: Tensor, hops: int = HOPS
) -> Tensor:
    """For each chosen node, what reaches it of the training labels' `Task.votes`."""
    cast = task.votes(feed.y[train].cpu()).float()
    votes = cast.new_zeros(feed.examples.nodes, cast.size(1)).index_copy_(0, train.cpu(), cast)
    voters = feed.serving(ModelInputs(votes), replace(feed.settings, bag_of_words=False))
    found = voters.outputs(_Spreading(hops, feed.device), chosen)
    # A node that no label reaches hears from all of them alike.
    return torch.where(found.any(dim=1, keepdim=True), found, cast.mean(dim=0))
