"""Plans, their cache, and each primitive with its derivative.

These names are all that the layers, the sparse matrices, the datasets, training and `compat` take.
"""

# ruff: noqa: F401
from gnnreduce._backends import is_captured
from gnnreduce._core.dense.maps import apply_each_linear, apply_linear, sum_of_linears
from gnnreduce._core.dense.perceptron import perceptron
from gnnreduce._core.dense.products import LARGEST_WEIGHT, kind_for_kernel
from gnnreduce._core.planning.chunks import Chunk, Chunks, chunks_of
from gnnreduce._core.planning.compressed import (
    check_pointers,
    check_sorted_ids,
    group_ids,
    ids_to_pointers,
    pointers_to_ids,
    sort_entries,
    take,
)
from gnnreduce._core.planning.loops import by_target_without_loops, with_self_loops
from gnnreduce._core.planning.normalise import Loops, is_isolated, loop_weights, normalised
from gnnreduce._core.planning.plans import (
    at_least,
    at_most,
    compressed_plan,
    edge_plan,
    in_range,
    index_plan,
    one_group,
    plan_of,
    pointer_plan,
    size_of,
    uncached_plan,
)
from gnnreduce._core.planning.relations import Relations
from gnnreduce._core.planning.sides import assert_none, build_edges, build_side, check_range
from gnnreduce._core.primitives.attending import Attended, attend
from gnnreduce._core.primitives.calculus import COMBINES
from gnnreduce._core.primitives.differences import differences_are_large
from gnnreduce._core.primitives.operands import message_operands
from gnnreduce._core.primitives.reductions import extreme, reduce_many, reduce_one
from gnnreduce._core.primitives.softmaxes import softmax
from gnnreduce._core.primitives.spgemm import sparse_product
from gnnreduce._core.primitives.sums import SUM, counts, dot, gather, segment_sum
from gnnreduce._core.registration.opaque_operators import (
    define_opaque,
    fake_id_of_each,
    fake_ids,
    opaque,
    unknown_size,
)
from gnnreduce._core.registration.primitive import build_plan, is_primitive_node, unbuilt_plan
