"""Times the neighbour searches and PyG's loader beside their peers, and shows how they grow.

python -m benchmarks.neighbors [search] [loaders] [growth] [--pyg-lib PYTHON] [--device cuda]

SciPy and torch are always peers; torch_cluster and vesin are, where they are installed.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
from scipy.spatial import cKDTree

import gnnreduce as gr
from benchmarks import pyg_loaders
from benchmarks.memory import peak_megabytes
from benchmarks.remote import Remote
from benchmarks.timing import Call, interleave

# Its name, its target, our call and the peers' calls.
Contest = tuple[str, float | None, Call, dict[str, Any]]
NO_CAP = 10**6


def cloud(kind: str, count: int) -> torch.Tensor:
    if kind == "uniform":
        return torch.rand(count, 3)
    blobs = torch.randint(50, (count,))
    return (
        torch.rand(50, 3)[blobs] + torch.randn(count, 3) * (0.005 + torch.rand(50, 1) / 40)[blobs]
    )


def radius_for(x: torch.Tensor, neighbours: int) -> float:
    """The radius at which a point has about that many, on average."""
    r, some = 0.01, x[:2000].clone()
    for _ in range(8):
        r *= (neighbours * len(some) / gr.radius(x, some, r, None, None, NO_CAP).shape[1]) ** (
            1 / 3
        )
    return r


def crystal(count: int, device: str) -> tuple[torch.Tensor, float, torch.Tensor]:
    cell = torch.tensor([[1, 0, 0], [0.2, 1, 0], [0.1, 0.3, 1]]).double() * count ** (1 / 3)
    pos = torch.rand(count, 3).double() @ cell
    return pos.to(device), (40 / (4 / 3 * math.pi)) ** (1 / 3), cell.to(device)


def with_torch_cluster(name: str, *arguments: Any) -> dict[str, Call]:
    if not find_spec("torch_cluster"):
        return {}
    import torch_cluster

    return {"torch_cluster": lambda: getattr(torch_cluster, name)(*arguments)}


def among_points(kind: str, args: argparse.Namespace) -> Iterator[Contest]:
    host = cloud(kind, int(100_000 * args.scale))
    x, points, r = host.to(args.device), host.double().numpy(), radius_for(host, 40)
    peers = {"cKDTree": lambda: cKDTree(points).query(points, 17, workers=args.threads)}
    peers |= with_torch_cluster("knn_graph", x, 16)
    yield f"16 nearest, {kind}", 2, lambda: gr.knn_graph(x, 16), peers
    peers = {
        "cKDTree": lambda: cKDTree(points).query_ball_point(points, r, workers=args.threads),
        "cKDTree, each pair once": lambda: cKDTree(points).query_pairs(r, output_type="ndarray"),
        **with_torch_cluster("radius_graph", x, r, None, False, NO_CAP),
    }
    yield f"radius, {kind}", 2, lambda: gr.radius_graph(x, r, None, False, NO_CAP), peers


def search(args: argparse.Namespace) -> Iterator[Contest]:
    for kind in "uniform", "clustered":
        yield from among_points(kind, args)

    batch = torch.repeat_interleave(torch.randint(20, 41, (256,))).to(args.device)
    atoms = (torch.randn(len(batch), 3) * 2).to(args.device)
    peers = with_torch_cluster("radius_graph", atoms, 5.0, batch)
    yield "radius, 256 molecules", 5, lambda: gr.radius_graph(atoms, 5.0, batch), peers

    (pos, r, cell), peers = crystal(int(32_768 * args.scale), args.device), {}
    if find_spec("vesin"):
        from vesin import NeighborList

        lists = NeighborList(cutoff=r, full_list=True, n_threads=args.threads)
        peers = {"vesin": lambda: lists.compute(pos, cell, True, "PS")}
    yield "periodic", 1.5, lambda: gr.periodic_radius_graph(pos, r, cell), peers

    wide = torch.randn(math.ceil(32 * args.scale), 1024, 64).to(args.device)
    clouds = torch.arange(len(wide), device=args.device).repeat_interleave(1024)
    peers = {"cdist with topk": lambda: torch.cdist(wide, wide).topk(20, largest=False)}
    rows = wide.flatten(0, 1)
    yield "20 nearest in 64 dims", 2, lambda: gr.knn_graph(rows, 20, clouds, loop=True), peers

    x, ratio = cloud("uniform", int(50_000 * args.scale)).to(args.device), 4096 / 50_000
    yield "fps", 10, lambda: gr.fps(x, None, ratio), with_torch_cluster("fps", x, None, ratio)


def loaders(args: argparse.Namespace) -> Iterator[Contest]:
    from gnnreduce.compat._stand_ins import pyg_lib

    pyg_lib.install()
    for case, name in pyg_loaders.CASES.items():
        given, peers = (case, args.scale, args.width), {}
        if args.pyg_lib:
            peers = {"pyg-lib": Remote(args.pyg_lib, pyg_loaders.__name__, *given)}
        yield name, 1.5, pyg_loaders.prepare(*given), peers


def growth(args: argparse.Namespace) -> None:
    print("\n| work | ms at 10k, 100k and 1M points | peak MB |\n|---|---|---|")
    rows: dict[str, list[tuple[float, float]]] = {}
    for count in 10**4, 10**5, 10**6:
        calls = _calls_at(int(count * args.scale), args.device)
        for name, timing in interleave(calls, 3).items():
            rows.setdefault(name, []).append(
                (timing.ms, peak_megabytes(calls[name], torch.device(args.device)))
            )
    for name, row in rows.items():
        cells = (
            ", ".join(f"{value:.{int(value < 100)}f}" for value in values)
            for values in zip(*row, strict=True)
        )
        print("|", " | ".join([name, *cells]), "|")


def _calls_at(count: int, device: str) -> dict[str, Call]:
    uniform, clustered = (cloud(kind, count).to(device) for kind in ("uniform", "clustered"))
    r, periodic = radius_for(clustered, 40), crystal(count, device)
    awkward = torch.cat(
        [uniform[: count // 2], uniform.new_ones(count // 2, 3), 1e12 * uniform[:9]]
    )
    return {
        "16 nearest, uniform": lambda: gr.knn_graph(uniform, 16),
        "16 nearest, half of them one point, with outliers": lambda: gr.knn_graph(awkward, 16),
        "radius, clustered": lambda: gr.radius_graph(clustered, r, None, False, NO_CAP),
        "periodic": lambda: gr.periodic_radius_graph(*periodic),
        "fps of a tenth": lambda: gr.fps(clustered, None, 0.1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("parts", nargs="*", default=["search", "loaders", "growth"])
    add("--pyg-lib", metavar="PYTHON", help="an interpreter that has PyG and the real pyg-lib")
    add("--device", default="cpu")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5)
    add("--scale", type=float, default=1.0, help="a factor on the sizes")
    add("--width", type=int, default=pyg_loaders.WIDTH, help="of the loaders' features")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    if args.parts != ["growth"]:
        print("| work | ours, ms | fastest peer | its ms | ratio | target |\n" + "|---" * 6 + "|")
    for part in search, loaders:
        for name, target, ours, peers in part(args) if part.__name__ in args.parts else ():
            times = interleave({"ours": ours, **peers}, args.rounds)
            own, cells = times.pop("ours").ms, ["none", "", ""]
            if times:
                peer, (ms, _) = min(times.items(), key=lambda item: item[1])
                cells = [peer, f"{ms:.1f}", f"{ms / own:.1f}"]
            print("|", " | ".join([name, f"{own:.1f}", *cells, str(target)]), "|", flush=True)
    if "growth" in args.parts:
        growth(args)


if __name__ == "__main__":
    main()
