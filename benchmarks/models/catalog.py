"""The models, at their usual sizes. Each function takes the factor by which to enlarge a batch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import UnionType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

import gnnreduce
from benchmarks.models import inputs

Arguments = tuple[Any, ...]


class Case(NamedTuple):
    """A model, a maker of new arguments, and the call that gives its predictions."""

    model: nn.Module
    batch: Callable[[Generator], Arguments]
    predict: Callable[..., Any] = lambda model, *arguments: model(*arguments)
    has_forces: bool = False


class _Placeholders(MetaPathFinder, Loader):
    def __init__(self, packages: tuple[str, ...]) -> None:
        self.packages = packages

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_listed = name.partition(".")[0] in self.packages
        return ModuleSpec(name, self, is_package=True) if is_listed else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return mock.MagicMock(name=spec.name)

    def exec_module(self, module: Any) -> None:
        pass


@contextmanager
def optional(*packages: str) -> Iterator[None]:
    """Lets these be absent. A model's package imports them only to load, log or plot."""
    sys.meta_path.append(finder := _Placeholders(packages))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def schnet(factor: int) -> Case:
    from torch_geometric.nn import SchNet

    return Case(SchNet(), lambda rng: inputs.molecules(rng, 64 * factor, (12, 24)))


class WithForces(nn.Module):
    def __init__(self, potential: nn.Module) -> None:
        super().__init__()
        self.potential = potential

    def forward(self, numbers: Tensor, positions: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        energies = self.potential(numbers, positions.requires_grad_(), batch)
        (slope,) = torch.autograd.grad(energies.sum(), positions, create_graph=self.training)
        return energies, -slope


def schnet_forces(factor: int) -> Case:
    model = WithForces(schnet(factor).model)
    return Case(model, lambda rng: inputs.molecules(rng, 32 * factor, (12, 24)), has_forces=True)


def painn(factor: int) -> Case:
    with optional("vesin", "tensorboard", "tensorboardX", "progressbar"):
        from schnetpack import atomistic, model, properties, representation
        from schnetpack.nn import CosineCutoff, GaussianRBF

    def batch(rng: Generator) -> Arguments:
        numbers, positions, owners = inputs.molecules(rng, 10 * factor, (21, 21))
        edges = gnnreduce.radius_graph(positions, 5.0, owners, max_num_neighbors=64)
        fields = {
            properties.Z: numbers,
            properties.R: positions,
            properties.n_atoms: owners.bincount(),
            properties.idx_m: owners,
            properties.idx_j: edges[0].clone(),
            properties.idx_i: edges[1].clone(),
            properties.offsets: positions.new_zeros(edges.shape[1], 3),
        }
        return (fields,)

    potential = model.NeuralNetworkPotential(
        representation.PaiNN(128, 3, GaussianRBF(20, 5.0), CosineCutoff(5.0)),
        input_modules=[atomistic.PairwiseDistances()],
        output_modules=[atomistic.Atomwise(128, output_key="energy"), atomistic.Forces()],
    )
    return Case(potential, batch, has_forces=True)


def torchmd_et(factor: int) -> Case:
    from torchmdnet.models.model import TorchMD_Net
    from torchmdnet.models.output_modules import EquivariantScalar
    from torchmdnet.models.torchmd_et import TorchMD_ET

    dtype = torch.get_default_dtype()
    body = TorchMD_ET(128, num_layers=6, num_rbf=32, trainable_rbf=False, dtype=dtype)
    model = TorchMD_Net(body, EquivariantScalar(128, dtype=dtype), derivative=True, dtype=dtype)
    return Case(model, lambda rng: inputs.molecules(rng, 8 * factor, (21, 21)), has_forces=True)


def dimenet(factor: int) -> Case:
    from torch_geometric.nn.models import dimenet as source

    def triplets(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, ...]:
        sources, targets = edge_index
        first, second = gnnreduce.triplets(edge_index, num_nodes)
        return targets, sources, targets[second], sources[second], sources[first], first, second

    # PyG's own search needs torch_sparse. The plain model uses this one too.
    source.triplets = triplets
    model = source.DimeNetPlusPlus(128, 1, 4, 64, 8, 256, num_spherical=7, num_radial=6)
    # The last layers start at zero, which would hide any difference in the results.
    for block in model.output_blocks:
        nn.init.uniform_(block.lin.weight, -0.02, 0.02)
    return Case(model, lambda rng: inputs.molecules(rng, 16 * factor, (12, 24)))


def mace(factor: int) -> Case:
    # e3nn 0.4.4 can load its constants only after mace has been imported.
    with optional("lmdb"):
        from mace import data, modules, tools
    from e3nn.o3 import Irreps

    elements = tools.AtomicNumberTable([3, 8, 26])
    model = modules.ScaleShiftMACE(
        r_max=5.0,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        correlation=3,
        num_interactions=2,
        interaction_cls_first=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        hidden_irreps=Irreps("128x0e + 128x1o"),
        MLP_irreps=Irreps("16x0e"),
        gate=nn.functional.silu,
        num_elements=len(elements),
        atomic_numbers=elements.zs,
        atomic_energies=np.zeros(len(elements)),
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
        avg_num_neighbors=40.0,
        use_reduced_cg=False,
    )

    def batch(rng: Generator) -> Arguments:
        cells = (data.config_from_atoms(inputs.oxide(rng)) for _ in range(2 * factor))
        graphs = [data.AtomicData.from_config(cell, elements, 5.0) for cell in cells]
        return (tools.torch_geometric.Batch.from_data_list(graphs).to_dict(),)

    def predict(model: nn.Module, fields: dict[str, Tensor]) -> list[Tensor]:
        results = model(fields, training=model.training)
        return [results["energy"], results["forces"]]

    return Case(model, batch, predict, has_forces=True)


def chgnet(factor: int) -> Case:
    from chgnet.model import CHGNet
    from pymatgen.core import Structure

    def batch(rng: Generator) -> Arguments:
        cells = (Structure.from_ase_atoms(inputs.oxide(rng)) for _ in range(4 * factor))
        return ([model.graph_converter(cell) for cell in cells],)

    model = CHGNet()
    return Case(model, batch, lambda model, graphs: model(graphs, task="efsm"), has_forces=True)


def chemprop(factor: int) -> Case:
    with optional("descriptastorus", "astartes", "cuik_molmaker", "myerson"):
        from chemprop.data import BatchMolGraph, MolGraph
        from chemprop.models import MPNN
        from chemprop.nn import BondMessagePassing, NormAggregation, RegressionFFN

    def batch(rng: Generator) -> Arguments:
        graphs = []
        for atoms in rng.integers(15, 41, 64 * factor):
            edges = inputs.skeleton(rng, atoms).numpy()
            reverses = np.arange(edges.shape[1]).reshape(-1, 2)[:, ::-1].ravel()
            x, edge_attr = rng.random((atoms, 72)), rng.random((len(reverses), 14))
            graphs.append(MolGraph(x, edge_attr, edges, reverses))
        # The batch is always made in float32.
        joined, dtype = BatchMolGraph(graphs), torch.get_default_dtype()
        joined.V, joined.E = joined.V.to(dtype), joined.E.to(dtype)
        return (joined,)

    return Case(MPNN(BondMessagePassing(), NormAggregation(), RegressionFFN()), batch)


def attentive_fp(factor: int) -> Case:
    from torch_geometric.nn import AttentiveFP

    def batch(rng: Generator) -> Arguments:
        sizes = rng.integers(6, 22, 200 * factor)
        ends = zip(sizes, sizes.cumsum(), strict=True)
        edges = torch.cat([inputs.skeleton(rng, size) + (end - size) for size, end in ends], 1)
        x, edge_attr = inputs.features(rng, sizes.sum(), 39), inputs.features(rng, len(edges.T), 10)
        return x, edges, edge_attr, inputs.owners(sizes)

    return Case(AttentiveFP(39, 200, 1, edge_dim=10, num_layers=2, num_timesteps=2), batch)


def meshgraphnet(factor: int) -> Case:
    from torch_geometric.data import Data

    with optional("s3fs", "timm"):
        from physicsnemo.models.meshgraphnet import MeshGraphNet

    def batch(rng: Generator) -> Arguments:
        side = round(rng.uniform(42, 45) * factor**0.5)
        edges = inputs.grid_edges(side, [(0, 1), (1, 0), (1, 1)])
        x, edge_attr = inputs.features(rng, side**2, 6), inputs.features(rng, len(edges.T), 3)
        return x, edge_attr, Data(edge_index=edges, num_nodes=side**2)

    return Case(MeshGraphNet(6, 3, 3, processor_size=8), batch)


def neural_lam(factor: int) -> Case:
    """GraphLAM's processor. The mesh is fixed, and the tensors have a batch axis in front."""
    from torch_geometric import inspector

    # The package's other modules are for its data, training loop and plots.
    unused = (f"neural_lam.{name}" for name in ("models", "vis", "weather_dataset", "datastore"))
    with optional("cartopy", "mlflow", "tueplots", "wandb"):
        for name in unused:
            sys.modules.setdefault(name, mock.MagicMock())
        from neural_lam.gnn_layers import InteractionNet

    class Processor(nn.ModuleList):
        def forward(self, x: Tensor, edge_attr: Tensor) -> Tensor:
            for layer in self:
                x, edge_attr = layer(x, x, edge_attr)
            return x

    def describe(kind: Any, scope: Any, original: Any = inspector.type_repr) -> str:
        """PyG inspects a layer's signatures, and fails on an annotation such as `X | None`."""
        return original(Any if isinstance(kind, UnionType) else kind, scope)

    edges = inputs.grid_edges(81, [(0, 1), (1, 0), (1, 1), (1, -1)])
    with mock.patch.object(inspector, "type_repr", describe):
        model = Processor([InteractionNet(edges, 64), InteractionNet(edges, 64)])
    rows = 81**2, edges.shape[1]
    return Case(model, lambda rng: tuple(inputs.features(rng, 2 * factor, n, 64) for n in rows))


def dgcnn(factor: int) -> Case:
    """The encoder of Wang et al. (2019), which normalizes on the edges of a learned graph."""
    from torch_geometric.nn import MLP, DynamicEdgeConv, global_max_pool

    class DGCNN(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first = DynamicEdgeConv(MLP([2 * 3, 64, 64, 64]), k=20)
            self.second = DynamicEdgeConv(MLP([2 * 64, 128]), k=20)
            self.mix = nn.Linear(64 + 128, 1024)

        def forward(self, positions: Tensor, batch: Tensor) -> Tensor:
            low = self.first(positions, batch)
            high = self.second(low, batch)
            return global_max_pool(self.mix(torch.cat([low, high], 1)), batch)

    def batch(rng: Generator) -> Arguments:
        points = rng.standard_normal((4096 * factor, 3))
        on_cubes = points / np.abs(points).max(1, keepdims=True)
        return inputs.floats(on_cubes), inputs.owners(np.full(4 * factor, 1024))

    return Case(DGCNN(), batch)


class TableNetwork(nn.Module):
    """Gated convolutions after Xie and Grossman (2018), on a table of each atom's neighbours."""

    def __init__(self, width: int = 64, basis: int = 41, depth: int = 3) -> None:
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(2 * width + basis, 2 * width) for _ in range(depth))
        self.norms = nn.ModuleList(nn.BatchNorm1d(2 * width) for _ in range(depth))

    def forward(self, x: Tensor, bonds: Tensor, table: Tensor) -> Tensor:
        for linear, norm in zip(self.linears, self.norms, strict=True):
            others = x[table]
            z = linear(torch.cat([x.unsqueeze(1).expand_as(others), others, bonds], -1))
            gates, values = norm(z.view(table.numel(), -1)).view_as(z).chunk(2, -1)
            messages = torch.sigmoid(gates) * nn.functional.softplus(values)
            x = nn.functional.softplus(x + messages.sum(1) / table.shape[1])
        return x


def neighbour_table(factor: int) -> Case:
    def batch(rng: Generator) -> Arguments:
        atoms = 20 * rng.integers(240, 270) * factor
        first_of_cell = np.arange(atoms)[:, None] // 20 * 20
        table = torch.from_numpy(first_of_cell + rng.integers(20, size=(atoms, 12)))
        return inputs.features(rng, atoms, 64), inputs.features(rng, atoms, 12, 41), table

    return Case(TableNetwork(), batch)


MODELS = {
    build.__name__: build
    for build in (
        *(schnet, schnet_forces, painn, torchmd_et, dimenet, mace, chgnet),
        *(chemprop, attentive_fp, meshgraphnet, neural_lam, dgcnn, neighbour_table),
    )
}
