"""Turns deferred tensors into plain ones, in the Python objects that the user holds."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from gnnreduce._base.torch_private import is_product, is_sole_owner, saves_result, swap_contents
from gnnreduce._fusion.recording.deferred import Contents, Deferred
from gnnreduce._fusion.recording.taps import with_history_of
from gnnreduce._fusion.recording.tensors import DeferredTensors, age

# The autograd nodes that save their result only to compare it, which has no derivative.
_ONLY_COMPARE = "Relu", "LeakyRelu", "Amax", "Amin", "ScatterReduce", "IndexReduce"


def make_plain(
    deferred: DeferredTensors, tensors: Iterable[Deferred], reason: str, keeps_identity: bool
) -> None:
    """Turns each Python object into a plain tensor, along with those that share its memory.

    With `keeps_identity`, a view that has been used keeps its own gradient. Otherwise a write
    to it reaches its base's gradient.
    """
    families = _families(deferred, tensors)
    sources: dict[Contents, Contents] = {}  # what each family's memory is made from
    own_nodes: list[Deferred] = []  # those that take the place of a tap
    for base, members in families.items():
        for each in members:
            deferred.check_history(each)
        first = members[0].deferred_contents
        is_alone = len(members) == 1 and 0 not in first.strides and deferred.current(first).before
        source = sources[base] = first if is_alone else base
        own_nodes += (
            each
            for each in members
            if each.requires_grad
            and (
                each.deferred_contents is source
                or (keeps_identity and each.deferred_contents.is_used)
            )
        )
    deferred.expose(filter(_is_read_by_its_derivative, own_nodes))
    in_torchs_graph = {
        id(each)
        for each in own_nodes
        if not deferred.is_open or age(each.deferred_contents) <= deferred.exposed
    }
    wanted = *sources.values(), *(each.deferred_contents for each in own_nodes)
    values = [deferred.current(each).value for each in wanted]
    if targets := [value for value in values if not value.is_materialized]:
        deferred.materialize(targets, reason, {*map(id, own_nodes)} - in_torchs_graph)
    histories: dict[int, Tensor] = {}
    for each in own_nodes:
        deferred.current(each.deferred_contents)
        tap, is_exposed = each.deferred_tap, id(each) in in_torchs_graph
        if tap is not None and tap.rows is each.deferred_contents.rows and tap.tensor is not None:
            tap.active.is_set, tap.exposed.is_set = True, is_exposed
            histories[id(each)] = tap.tensor
        if is_exposed or id(each) not in histories:
            histories[id(each)] = each
    for base, members in families.items():
        _replace_family(deferred, members, sources[base], histories)


def _is_read_by_its_derivative(tensor: Deferred) -> bool:
    """As a result of `tanh` is. A second derivative by it then has a term that a program, which
    computes the result again, would pass on to the step's input."""
    node = tensor.grad_fn
    is_only_compared = type(node).__name__.startswith(_ONLY_COMPARE) and not is_product(node)
    return saves_result(node) and not is_only_compared


def _replace_family(
    deferred: DeferredTensors, members: list[Deferred], source: Contents, histories: Any
) -> None:
    # Programs may have saved our own copy, and recorded steps may yet read it.
    base, owner = source.chain()[0], source.tensor()
    is_shared = base.is_used or base.born <= deferred.exposed
    is_shared = is_shared or not is_sole_owner(source.rows.value.tensor)
    real = deferred.real(source.rows, source)
    data = real.detach().clone() if is_shared else real
    if type(owner) is Deferred and (not deferred.is_open or base.serial <= deferred.exposed):
        histories.setdefault(id(owner), owner)  # for a base of which only views are held
    plain = with_history_of(histories.get(id(owner), real), data)
    made = []
    for each in members:
        contents = each.deferred_contents
        if contents is source:
            made.append(plain)
        elif id(each) in histories:
            made.append(with_history_of(histories[id(each)], contents.view_of(data.detach())))
        else:
            made.append(contents.view_of(plain))
    for each, own in zip(members, made, strict=True):
        if not replace_object(each, own):
            each.deferred_plain = own


def _families(
    deferred: DeferredTensors, tensors: Iterable[Deferred]
) -> dict[Contents, list[Deferred]]:
    """By their bases, newest first. A tensor that was made from one of them goes too: its
    gradient could otherwise come to take torch's graph, and pass the plain tensor by."""
    families: dict[Contents, list[Deferred]] = {}
    tensors = list(tensors)
    for each in {id(each): each for each in (*deferred.held(), *tensors)}.values():
        families.setdefault(each.deferred_contents.chain()[0], []).append(each)
    chosen, since = {each.deferred_contents.chain()[0] for each in tensors}, deferred.serial + 1
    while deferred.is_open:
        tracked = (b.serial for b in chosen if any(each.requires_grad for each in families[b]))
        if (first := min(tracked, default=since)) >= since:
            break
        since = first
        chosen |= {
            base
            for base, members in families.items()
            if any(m.requires_grad and age(m.deferred_contents) >= since for m in members)
        }
    return {base: families[base] for base in sorted(chosen, key=lambda each: -each.serial)}


def replace_object(tensor: Tensor, other: Tensor) -> bool:
    """Swaps a deferred tensor and a plain one. The user's own attributes stay with `tensor`."""
    old, new = (tensor, other) if type(tensor) is Deferred else (other, tensor)
    if not swap_contents(tensor, other):
        return False
    vars(old).pop("deferred_tap", None)
    new.follow(vars(old).pop("deferred_contents"))  # type: ignore[attr-defined]
    return True
