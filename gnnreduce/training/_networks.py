"""The ready models. Each returns its scores and the hidden state that they came from.

A model's first linear map is an `InputLinear`, so that it can take sparse features. Where that
map belongs to a convolution, the convolution's own is replaced by the identity.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnreduce import layers as _layers
from gnnreduce._core import apply_linear
from gnnreduce.ops import Graph
from gnnreduce.training._inputs import Features, InputLinear, dropout
from gnnreduce.training._settings import HEADS, PROPAGATION, Settings

# Their constructors are PyG's, which the type checker is told not to read.
layers: Any = _layers

_TELEPORT = 0.1  # Alpha in the papers of PageRank and GCNII.
_RESIDUAL_HEADS = 4
_GCN2_THETA = 0.5
_GCN2_CONV_DECAY = 20  # GCNII decays its convolutions by 0.01 and the rest by 5e-4.


class Batch(NamedTuple):
    """One graph, or several side by side with `owner` giving the graph of each node."""

    x: Features
    graph: Graph
    edge_weight: Tensor | None = None
    owner: Tensor | None = None
    size: int = 1
    # Most rows of a sample are only sources of the first layer.
    is_sample: bool = False
    edge_attr: Tensor | None = None

    @property
    def edges(self) -> tuple[Any, ...]:
        """What a convolution takes after the features."""
        return (self.graph,) if self.edge_weight is None else (self.graph, self.edge_weight)


class Model(nn.Module):
    def __init__(self, settings: Settings, features: int, width: int) -> None:
        super().__init__()
        self.settings = settings
        self.input = InputLinear(features, width, settings.dropout)

    def drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.settings.dropout, self.training)

    def decay(self, parameter: str) -> float:
        """The parameter's weight decay, as a multiple of the setting."""
        return 1


class _Stack(Model):
    """Convolutions with an activation and dropout between them."""

    activation: Callable[[Tensor], Tensor] = staticmethod(functional.relu)

    def __init__(self, settings: Settings, features: int, outputs: int, copies: int = 1) -> None:
        widths = [settings.hidden] * (settings.layers - 1) + [outputs]
        super().__init__(settings, features, copies * widths[0])
        sizes = pairwise([widths[0], *widths])
        self.convs = nn.ModuleList(
            self.conv(*size, last=depth == settings.layers) for depth, size in enumerate(sizes, 1)
        )

    def conv(self, inputs: int, outputs: int, last: bool) -> nn.Module:
        raise NotImplementedError

    def first_layer(self, conv: nn.Module, batch: Batch) -> Tensor:
        return conv(self.input(batch.x), *batch.edges)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        first, *rest = self.convs
        out = hidden = self.first_layer(first, batch)
        for conv in rest:
            hidden = self.activation(out)
            out = conv(self.drop(hidden), *batch.edges)
        return out, hidden


class GCN(_Stack):
    """Kipf and Welling (2017). On a bag of words, as there, only the first layer is decayed."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, outputs)
        self.convs[0].lin = nn.Identity()

    def conv(self, inputs: int, outputs: int, last: bool) -> nn.Module:
        return layers.GCNConv(inputs, outputs)

    def decay(self, parameter: str) -> float:
        return not self.settings.bag_of_words or parameter.startswith(("input.", "convs.0."))


class SAGE(_Stack):
    """Hamilton, Ying and Leskovec (2017), with the mean. The map comes before the first mean."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, outputs, copies=2)
        self.convs[0].lin_l = self.convs[0].lin_r = nn.Identity()
        self.bias = nn.Parameter(torch.zeros(self.input.weight.size(1) // 2))

    def conv(self, inputs: int, outputs: int, last: bool) -> nn.Module:
        return layers.SAGEConv(inputs, outputs)

    def first_layer(self, conv: nn.Module, batch: Batch) -> Tensor:
        x = batch.x
        if batch.is_sample and isinstance(x, Tensor):  # Then it is cheaper to map the means.
            mean = conv((x, None), batch.graph)
            for_mean, for_own = self.input.weight.chunk(2, dim=1)
            return torch.addmm(self.bias, mean, for_mean).addmm_(x[: len(mean)], for_own)
        neighbours, own = self.input(x).chunk(2, dim=1)
        return conv((neighbours, own + self.bias), batch.graph)


class GAT(_Stack):
    """Veličković et al. (2018): 8 heads, then one, with dropout on the attention too."""

    activation = staticmethod(functional.elu)

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, outputs)
        if settings.model == "gat":
            self.convs[0].lin = nn.Identity()

    def conv(self, inputs: int, outputs: int, last: bool) -> nn.Module:
        heads = 1 if last else HEADS
        layer = layers.GATConv if self.settings.model == "gat" else layers.GATv2Conv
        p = self.settings.dropout if self.settings.bag_of_words else 0.0
        return layer(inputs, outputs // heads, heads, dropout=p)

    def first_layer(self, conv: Any, batch: Batch) -> Tensor:
        if not (self.training and self.settings.bag_of_words and self.settings.model == "gat"):
            return super().first_layer(conv, batch)
        # As in the authors' code, each head drops its own words, and then what it made of them.
        return conv(self.drop(self.input(batch.x, conv.heads)), *batch.edges)


class _Norm(nn.BatchNorm1d):
    """Batch normalisation that also takes a batch of one node, which has no variance."""

    least_momentum = 0.1

    def __call__(self, x: Tensor) -> Tensor:
        # The first batches are averaged. Else the starting variance of 1 would outweigh small real
        # ones for dozens of steps, and evaluation would see another model than training does.
        if self.training and self.num_batches_tracked is not None:
            self.momentum = max(1 / (int(self.num_batches_tracked) + 1), self.least_momentum)
        return super().__call__(x)

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        return functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


class _StepNorm(_Norm):
    """Keeps the statistics of the last step alone. They are averaged with the weights."""

    least_momentum = 1.0


class _Blocks(Model):
    """An input map, normalised blocks of equal width, and an output map."""

    def __init__(
        self, settings: Settings, features: int, outputs: int, conv: Callable[[int], nn.Module]
    ) -> None:
        super().__init__(settings, features, settings.hidden)
        self.convs = nn.ModuleList(conv(settings.hidden) for _ in range(settings.layers))
        self.norms = nn.ModuleList(_Norm(settings.hidden) for _ in range(settings.layers))
        self.output = nn.Linear(settings.hidden, outputs)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden = self.input(batch.x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            hidden = norm(conv(hidden, batch.graph)).relu()
        # A classifier of graphs drops after pooling instead.
        return self.output(self.drop(hidden) if batch.owner is None else hidden), hidden


class GIN(_Blocks):
    """Xu et al. (2019), GIN-0. Only the last layer is read out."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        def conv(width: int) -> nn.Module:
            mlp = (nn.Linear(width, width), _Norm(width), nn.ReLU(), nn.Linear(width, width))
            return layers.GINConv(nn.Sequential(*mlp))

        super().__init__(settings, features, outputs, conv)


class PNA(_Blocks):
    """Corso et al. (2020): four aggregators and three degree scalers."""

    def __init__(self, settings: Settings, features: int, outputs: int, degrees: Tensor) -> None:
        def conv(width: int) -> nn.Module:
            aggregators = ["mean", "min", "max", "std"]
            scalers = ["identity", "amplification", "attenuation"]
            return layers.PNAConv(width, width, aggregators, scalers, degrees)

        super().__init__(settings, features, outputs, conv)


class MLP(Model):
    """A perceptron on each node's own features: the baseline that does not see the edges."""

    def __init__(self, settings: Settings, features: int, outputs: int, depth: int) -> None:
        widths = [settings.hidden] * (depth - 1) + [outputs]
        super().__init__(settings, features, widths[0])
        self.bias = nn.Parameter(torch.zeros(widths[0]))
        self.linears = nn.ModuleList(nn.Linear(*size) for size in pairwise(widths))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        out = hidden = self.input(batch.x) + self.bias
        for linear in self.linears:
            hidden = out.relu()
            out = linear(self.drop(hidden))
        return out, hidden


class PageRank(MLP):
    """Gasteiger, Bojchevski and Günnemann (2019): a perceptron, then personalised PageRank."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, outputs, depth=2)
        self.spread = layers.APPNP(settings.layers, _TELEPORT)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        out = self.spread(super().forward(batch)[0], *batch.edges)
        return out, out


class SGC(Model):
    """Wu et al. (2019). The map comes before the propagation, so the features stay sparse."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, outputs)
        self.conv = layers.SGConv(outputs, outputs, K=settings.layers)
        self.conv.lin = nn.Identity()
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        out = self.conv(self.input(batch.x), *batch.edges) + self.bias
        return out, out


class GCN2(Model):
    """GCNII, of Chen et al. (2020): an initial residual and an identity mapping in each layer."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, settings.hidden)
        self.bias = nn.Parameter(torch.zeros(settings.hidden))
        self.convs = nn.ModuleList(
            layers.GCN2Conv(settings.hidden, _TELEPORT, _GCN2_THETA, depth + 1)
            for depth in range(settings.layers)
        )
        self.output = nn.Linear(settings.hidden, outputs)

    def decay(self, parameter: str) -> float:
        return _GCN2_CONV_DECAY if parameter.startswith("convs.") else 1

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        initial = hidden = (self.input(batch.x) + self.bias).relu()
        for conv in self.convs:
            hidden = conv(self.drop(hidden), initial, *batch.edges).relu()
        return self.output(self.drop(hidden)), hidden


class _ResidualLayer(nn.Module):
    """norm(W x_i + conv(x)_i): a node's own features have a linear map of their own."""

    def __init__(self, settings: Settings, edge_width: int) -> None:
        super().__init__()
        width, self.kind = settings.hidden, settings.conv
        # Batch normalization would cancel a bias.
        bias = settings.norm != "batch"
        if self.kind == "sage":
            self.conv = layers.SAGEConv(width, width, bias=bias)
        else:
            self.own = nn.Linear(width, width, bias=bias)
        if self.kind == "gcn":
            self.conv = layers.GCNConv(width, width, bias=False)
        elif self.kind == "gat":
            heads = math.gcd(width, _RESIDUAL_HEADS)
            self.conv = layers.GATConv(width, width // heads, heads, bias=False)
        elif self.kind == "gine":
            after = nn.Sequential(nn.Linear(width, width, bias=False))
            self.conv = layers.GINEConv(after, edge_dim=edge_width, aggr="mean")
        self.norm = _NORMS[settings.norm or "none"](width)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        if self.kind == "sage":
            return self.norm(self.conv(x, batch.graph))
        if self.kind == "gine":
            out = self.conv((x, None), batch.graph, batch.edge_attr)
        else:
            out = self.conv(x, *batch.edges)
        # In a sample, the convolution gives only the rows that the next layer needs.
        return self.norm(out + apply_linear(x[: len(out)], self.own.weight, self.own.bias))


class Residual(Model):
    """h ← dropout(relu(norm(W h + conv(h)))), between an input map and an output map.

    As in Luo, Shi and Wu (2024), the residual connection is the linear map W, inside the norm. With
    the identity around the layer instead, dropout misses most of h, and a deep stack overfits.
    """

    def __init__(self, settings: Settings, features: int, outputs: int, edge_width: int) -> None:
        super().__init__(settings, features, settings.hidden)
        self.norm = _NORMS[settings.norm or "none"](settings.hidden)
        self.stack = nn.ModuleList(
            _ResidualLayer(settings, edge_width) for _ in range(settings.layers)
        )
        self.output = nn.Linear(settings.hidden, outputs)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden = kept = self.norm(self.input(batch.x)).relu()
        for layer in self.stack:
            hidden = layer(kept, batch).relu()
            kept = self.drop(hidden)
        return apply_linear(kept, self.output.weight, self.output.bias), hidden


class Unlearned(Model):
    """Gives its inputs, which label propagation has made, as they are."""

    def __init__(self, settings: Settings, features: int, outputs: int) -> None:
        super().__init__(settings, features, 0)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert isinstance(batch.x, Tensor)
        votes = batch.x.to(self.input.weight.device)
        return votes, votes


class Readout(nn.Module):
    """Classifies graphs from the sum and the mean of what a model gives for their nodes."""

    def __init__(self, encoder: Model, classes: int) -> None:
        super().__init__()
        width = encoder.settings.hidden
        self.encoder = encoder
        self.mix = nn.Linear(2 * width, width)
        self.output = nn.Linear(width, classes)

    def decay(self, parameter: str) -> float:
        return self.encoder.decay(parameter.removeprefix("encoder."))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        nodes = self.encoder(batch)[0].relu()
        pools = (layers.global_add_pool, layers.global_mean_pool)
        hidden = self.mix(torch.cat([pool(nodes, batch.owner, batch.size) for pool in pools], 1))
        return self.output(self.encoder.drop(hidden.relu())), hidden


def build(
    settings: Settings,
    features: int,
    classes: int,
    collection: bool,
    degrees: Tensor,
    edge_width: int = 0,
) -> Model | Readout:
    """`degrees` is the histogram of in-degrees, from which PNA takes its scale."""
    arguments = (settings, features, settings.hidden if collection else classes)
    model: Model
    if settings.model == "pna":
        model = PNA(*arguments, degrees)
    elif settings.model == "residual":
        model = Residual(*arguments, edge_width)
    elif settings.model == "mlp":
        model = MLP(*arguments, settings.layers)
    else:
        model = _MODELS[settings.model](*arguments)
    return Readout(model, classes) if collection else model


_MODELS: dict[str, Callable[[Settings, int, int], Model]] = {
    "gcn": GCN,
    "sage": SAGE,
    "gat": GAT,
    "gatv2": GAT,
    "gin": GIN,
    "appnp": PageRank,
    "sgc": SGC,
    "gcn2": GCN2,
    PROPAGATION: Unlearned,
}
_NORMS: dict[str, Callable[[int], nn.Module]] = {
    "batch": _StepNorm,
    "layer": nn.LayerNorm,
    "none": nn.Identity,
}
