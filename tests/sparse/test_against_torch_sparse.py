"""The stand-in beside the real torch_sparse, where that is installed."""

import inspect
import io
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gnnreduce.compat._stand_ins.torch_sparse import functions, index_value, package, samplers
from gnnreduce.compat._stand_ins.torch_sparse.storage import SparseStorage
from gnnreduce.compat._stand_ins.torch_sparse.tensor import SparseTensor

real = pytest.importorskip("torch_sparse")
if real.__version__.endswith("+gnnreduce"):
    pytest.skip("needs the real torch_sparse", allow_module_level=True)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Ours:
    SparseTensor = SparseTensor

    def __getattr__(self, name):
        return getattr(index_value if hasattr(index_value, name) else functions, name)


def plain(value):
    if hasattr(value, "coo"):
        return [*value.coo(), value.storage.rowptr(), value.sizes()]
    if isinstance(value, (tuple, list)):
        return [plain(each) for each in value]
    if hasattr(value, "toarray"):
        return [value.format == "csr", value.format == "csc", value.toarray()]
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        return [
            value.layout == torch.sparse_csr,
            value.layout == torch.sparse_csc,
            value.to_dense(),
        ]
    return value


def matrix(ts, rows, columns, *width, values=True):
    cells = torch.randperm(rows * columns)[: int(torch.randint(1, rows * columns, ()))]
    value = torch.randn(len(cells), *width, dtype=torch.float64) if values else None
    return ts.SparseTensor(cells // columns, None, cells % columns, value, (rows, columns))


def rand(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def pair(a):
    return torch.stack(a.coo()[:2]), rand(a.nnz())


# Of a 6 × 5 matrix `a`, another `b`, and a 5 × 5 `s`, with or without values.
CALLS = """
a; a.t(); a.t().t(); a.csr(); a.csc(); a.clone(); a.copy(); a.to_dense(); a.coalesce("max")
a.sizes(); a.sparse_sizes(); a.dim(); a.nnz(); a.numel(); a.density(); a.sparsity(); a.size(-1)
a.avg_row_length(); a.avg_col_length(); a.bandwidth(); a.avg_bandwidth(); a.bandwidth_proportion(1)
a.is_quadratic(); s.is_symmetric(); s.to_symmetric().is_symmetric(); a.is_coalesced()
a.to_symmetric(); s.to_symmetric("mean"); s.to_symmetric("max"); a == b; a == a.clone()
a.storage.rowcount(); a.storage.colcount(); a.storage.colptr(); a.storage.csr2csc()
a.storage.csc2csr(); a.fill_cache_().storage.num_cached_keys(); a.clear_cache_()
a.set_value(rand(a.nnz(), 2), "csc"); a.set_value(None); a.fill_value(2.0); a.fill_value(2)
a.sparse_resize((8, 9)); a.sparse_reshape(-1, 3); a.sparse_reshape(2, 15)
a.float(); a.long(); a.to(torch.float16); a.to("cpu"); a.type_as(torch.ones(1)); a.dtype()
a.requires_grad_().detach(); a.is_floating_point(); a.to_dense(torch.float64)
a.narrow(0, 1, 3); a.narrow(1, 2, 2); a.narrow(0, -2, 2); a.select(0, 3); a.select(1, -1)
a[2]; a[1:4]; a[:, 1:]; a[-3:, :2]; a[..., 1]; a[[4, 0, 4]]; a[np.array([1, 2])]
a[torch.tensor([5, 0, 5]), torch.tensor([3, 3, 1])]; a[rand(6) > 0]; a[:, rand(5) > 0]
a.masked_select_nnz(rand(a.nnz()) > 0, "coo"); a.masked_select_nnz(rand(a.nnz()) > 0, "csc")
a.index_select_nnz(torch.arange(0, a.nnz(), 2), "coo"); s.permute(torch.randperm(5))
a.set_diag(); a.set_diag(rand(5)); a.set_diag(k=2); a.set_diag(k=-2); a.fill_diag(3.0, -1)
a.remove_diag(); a.remove_diag(1); a.get_diag()
a.sum(); a.sum(0); a.sum(1); a.sum(-1); a.mean(); a.mean(0); a.mean(1); a.min(); a.min(0); a.max(1)
a * rand(6, 1); rand(1, 5) * a; a + rand(6, 1); a + rand(1, 5); a + b; a.mul_(rand(6, 1))
a.add_(rand(1, 5)); a.add_nnz(rand(a.nnz()), "coo"); a.mul_nnz_(rand(a.nnz()), "coo")
a.fill_value(2.0) * b.fill_value(3.0); a @ rand(5, 3); a @ rand(2, 5, 3); a @ s; a.t() @ b
a.matmul(rand(5, 3), "mean"); a.matmul(rand(5, 3), "min"); ts.matmul(a, rand(2, 5, 3), "max")
ts.cat([a, b, s], 0); ts.cat([a, s], 1); ts.cat([a, s, b], (0, 1)); ts.t(a); ts.sum(a, 1)
a.to_torch_sparse_coo_tensor(); a.to_torch_sparse_csr_tensor(); a.to_torch_sparse_csc_tensor()
a.to_scipy("coo"); a.to_scipy("csr"); a.to_scipy("csc"); type(a).from_scipy(a.to_scipy("csc"))
type(a).from_scipy(a.to_scipy("coo"), False); a.from_dense(a.to_dense())
a.from_dense(rand(3, 2, 2))
a.from_torch_sparse_coo_tensor(a.to_torch_sparse_coo_tensor()); a.eye(3); a.eye(3, 5, False)
a.from_torch_sparse_csr_tensor(a.to_torch_sparse_csr_tensor()); s.reverse_cuthill_mckee()
a.from_edge_index(torch.randint(3, (2, 20))).to_dense(); a.from_edge_index(*pair(a))
s.sample_adj(torch.tensor([3, 1]), -1); s.saint_subgraph(torch.tensor([0, 2, 3]))
s.saint_subgraph(torch.tensor([3, 0, 2]))
ts.__narrow_diag__(ts.cat([a, s], (0, 1)), (6, 5), (5, 5))
ts.coalesce(torch.randint(3, (2, 20)), rand(20, 2), 3, 3); ts.eye(3); ts.transpose(*pair(a), 6, 5)
ts.coalesce(torch.randint(3, (2, 20)), None, 3, 3); ts.transpose(*pair(a), 6, 5, False)
ts.spmm(*pair(a), 6, 5, rand(5, 2))
ts.spmm(*pair(a), 6, 5, rand(2, 5, 2)); ts.spspmm(*pair(a), *pair(s), 6, 5, 5)
ts.spadd(*pair(a), *pair(b), 6, 5); ts.to_torch_sparse(*pair(a), 6, 5); ts.to_scipy(*pair(a), 6, 5)
ts.from_scipy(a.to_scipy("csr")); ts.from_torch_sparse(a.to_torch_sparse_coo_tensor().coalesce())
"""
WITH_VECTORS = """
a.t(); a.to_dense(); a.to_symmetric(); a.sum(0); a.mean(1); a.sum(2); a.max(-1); a[:, :, 1:]
a[..., torch.tensor([1, 0])]; a.fill_diag(2.0); a.get_diag(); a * rand(6, 1, 2)
ts.cat([a, a], 2); ts.cat([a, b], 1); a + b; a.numel(); a.sizes(); a[2:4, torch.tensor([0, 3])]
"""


def each_of(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


@pytest.mark.parametrize(
    ("call", "width", "values"),
    [(call, (), values) for call in each_of(CALLS) for values in (True, False)]
    + [(call, (2,), True) for call in each_of(WITH_VECTORS)],
)
def test_seeded_calls_agree(call, width, values):
    for seed in range(8):
        results = []
        for ts in Ours(), real:
            torch.manual_seed(seed)
            a, b, s = (matrix(ts, rows, 5, *width, values=values) for rows in (6, 6, 5))
            names = {"ts": ts, "a": a, "b": b, "s": s, "np": np}
            results.append(plain(eval(call, globals(), names)))
        if isinstance(results[1], torch.dtype):
            assert results[0] == results[1]
        else:
            assert_close(*results)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_gradients_agree(reduce):
    results = []
    for ts in Ours(), real:
        torch.manual_seed(0)
        a, x = matrix(ts, 7, 7).requires_grad_(), rand(7, 3).requires_grad_()
        out = (a.t() * rand(7, 1)).matmul(x, reduce)
        results.append(torch.autograd.grad(out, (a.storage.value(), x), rand(7, 3)))
    assert_close(*results)


def test_the_names_and_arguments_are_the_same():
    def arguments(function):
        found = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in found if each.name[0] != "_"]

    for name in set(real.__all__) - {"__version__", "SparseTensor", "SparseStorage"}:
        assert arguments(getattr(Ours(), name)) == arguments(getattr(real, name)), name
    for ours, theirs in (SparseTensor, real.SparseTensor), (SparseStorage, real.SparseStorage):
        for name in vars(theirs).keys() - {"to", "__hash__", "__getitem__", "__matmul__"}:
            if inspect.isroutine(method := getattr(theirs, name)):
                assert arguments(getattr(ours, name))[1:] == arguments(method)[1:], name
    for schema in package._OPERATORS | samplers.OPERATORS:
        theirs = getattr(torch.ops.torch_sparse, schema.partition("(")[0]).default._schema
        ours = torch._C.parse_schema(schema)
        for part in "arguments", "returns":
            kinds = [[str(each.type) for each in getattr(s, part)] for s in (ours, theirs)]
            assert kinds[0] == kinds[1], schema


def test_its_pickles_open():
    class Opener(pickle.Unpickler):
        def find_class(self, module, name):
            ours = {"SparseTensor": SparseTensor, "SparseStorage": SparseStorage}
            return ours.get(name) or super().find_class(module, name)

    theirs = matrix(real, 6, 5).fill_cache_()
    ours = Opener(io.BytesIO(pickle.dumps(theirs))).load()
    assert type(ours) is SparseTensor and vars(ours.storage).keys() == vars(theirs.storage).keys()
    assert_close(plain(ours.t()), plain(theirs.t()))


def test_the_samplers_draw_as_many():
    torch.manual_seed(0)
    edges = torch.randint(300, (2, 3000))
    edges[0, :600] = 0
    rowptr, col, _ = real.SparseTensor.from_edge_index(edges, None, (300, 300)).csr()
    graph, seeds = ({"v__to__v": rowptr}, {"v__to__v": col}), torch.arange(8)
    calls = {
        "sample_adj": [(rowptr, col, seeds, 12, replace) for replace in (False, True)],
        "ego_k_hop_sample_adj": [(rowptr, col, seeds, 3, 8, replace) for replace in (False, True)],
        "neighbor_sample": [(rowptr, col, seeds, [4, 3], False, way) for way in (False, True)],
        "hgt_sample": [(*graph, {"v": seeds}, {"v": [20, 20]}, 2)],
        "relabel_one_hop": [(rowptr, col, col * 1.0, seeds, way) for way in (False, True)],
    }
    ours = {schema.partition("(")[0]: each for schema, each in samplers.OPERATORS.items()}

    def sizes(function, arguments):
        outs = [torch.utils._pytree.tree_leaves(function(*arguments)) for _ in range(200)]
        return torch.tensor([[each.numel() for each in out] for out in outs]).double().mean(0)

    for name, given in calls.items():
        for arguments in given:
            theirs = sizes(getattr(torch.ops.torch_sparse, name), arguments)
            assert_close(sizes(ours[name], arguments), theirs, rtol=0.02, atol=0, msg=name)
