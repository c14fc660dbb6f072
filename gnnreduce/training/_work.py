"""What each effort may spend, and what an epoch costs.

Work is estimated from sizes alone, so a search makes the same choices on any machine and under any
load. A unit is about a nanosecond of one CPU core, on which the constants below were fitted.
"""

from typing import NamedTuple

from gnnreduce.training._settings import PROPAGATION, Settings


class Round(NamedTuple):
    # Its candidates train up to so many steps, and may spend this share of the budget.
    steps: int
    share: float


class Effort(NamedTuple):
    budget: float
    rounds: tuple[Round, ...]
    # The most candidates that train to the end, and that are averaged.
    finalists: int
    members: int
    # The `epochs` and the `patience` of a residual model on one graph.
    epochs: int
    patience: int


EFFORT = {
    "quick": Effort(10e9, (Round(15, 0.3),), 1, 1, 300, 30),
    "normal": Effort(65e9, (Round(30, 0.3), Round(90, 0.25)), 3, 3, 600, 50),
    "thorough": Effort(
        650e9, (Round(50, 0.2), Round(150, 0.15), Round(400, 0.15)), 5, 6, 2000, 150
    ),
}

# For one step and its share of the validation: of each layer whatever its size, of each element of
# its result, of each multiply-add, of each element of a message, and of each weight.
_LAYER, _ELEMENT, _PRODUCT, _MESSAGE, _WEIGHT = 350e3, 8.0, 0.035, 0.2, 3.0
# How much more a layer spends on each message than a sum does.
_PER_MESSAGE = {"gat": 3, "gatv2": 5, "gine": 8, "pna": 8, "mlp": 0}
# The last layer of these gives the outputs, and is therefore narrow.
_ENDS_NARROW = ("gcn", "sage", "gat", "gatv2", "mlp")


class Sizes(NamedTuple):
    nodes: int
    edges: int
    trained_on: int
    outputs: int
    collection: bool


def steps_per_epoch(settings: Settings, collection: bool, trained_on: int) -> int:
    is_batched = collection or settings.fanout is not None
    return -(-trained_on // settings.batch_size) if is_batched else 1


def epoch_work(settings: Settings, sizes: Sizes, inputs: int, stored: int) -> float:
    """The input has `inputs` columns, and `stored` values if it is a bag of words."""
    nodes, edges, width, model = sizes.nodes, sizes.edges, settings.hidden, settings.model
    if model == PROPAGATION:
        return settings.layers * (_LAYER + sizes.outputs * (edges + nodes))
    per_message = _MESSAGE * _PER_MESSAGE.get(settings.conv or model, 1)

    def layer(columns: int) -> float:
        dense = nodes * columns * (_ELEMENT + 2 * width * _PRODUCT)
        return dense + edges * max(columns, 16) * per_message

    outputs = width if sizes.collection else sizes.outputs
    if model in ("appnp", "sgc"):
        work = layer(width) / 2 + settings.layers * layer(outputs) / 2
    elif model in _ENDS_NARROW:
        work = (settings.layers - 1) * layer(width) + layer(outputs)
    else:
        work = settings.layers * layer(width) + nodes * width * _ELEMENT / 2
    first = width * (2 if model == "sage" else 1)
    work += first * (2 * _MESSAGE * stored if settings.bag_of_words else nodes * inputs * _PRODUCT)
    if settings.fanout is not None:  # The samples of an epoch overlap.
        degree, reached, total = edges / nodes, 1.0, 1.0
        for count in settings.fanout:
            reached *= degree if count < 0 else min(count, degree)
            total += reached
        batch = min(settings.batch_size, sizes.trained_on)
        work *= 0.5 + min(batch * total / nodes, 1) * sizes.trained_on / batch / 2
    steps = steps_per_epoch(settings, sizes.collection, sizes.trained_on)
    layers = settings.layers / 3 if model in ("appnp", "sgc") else settings.layers
    return work + steps * ((layers + 2) * _LAYER + (inputs * first + layers * width**2) * _WEIGHT)
