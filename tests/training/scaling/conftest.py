import multiprocessing
import time
from multiprocessing.connection import wait

import pytest
import torch
from torch_geometric.data import Data
from training.scaling import jobs

from gnnreduce.datasets import block_model


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Runs `job(*args)` in a group of real processes, and returns what each of them returned.

    A process that raised gives its exception, and one that was killed gives None.
    """
    context = multiprocessing.get_context("forkserver")
    # Imported once, and not by each process, which would take seconds.
    context.set_forkserver_preload(["gnnreduce.training", "torch._dynamo"])

    def launch(size, job, *args, may_fail=False):
        folder = tmp_path_factory.mktemp("group")
        torch.save((job, args), folder / "job")
        group = [context.Process(target=jobs.main, args=(folder, r, size)) for r in range(size)]
        deadline = time.monotonic() + 300
        try:
            for process in group:
                process.start()
            for process in group:
                assert wait([process.sentinel], deadline - time.monotonic()), "the group hangs"
        finally:
            for process in filter(lambda process: process.pid, group):
                process.kill()
                process.join()
        files = [folder / str(rank) for rank in range(size)]
        found = [torch.load(file, weights_only=False) if file.exists() else None for file in files]
        if not may_fail:
            assert not [f.trace for f in found if isinstance(f, Exception)] and None not in found
        return found

    return launch


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """For the records of copied graphs that have been checked."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def blocks():
    """Three communities, whose features alone say little about the class."""
    data = block_model(240, 3, homophily=0.9, num_features=8)
    data.edge_weight = torch.rand(data.num_edges) + 0.5
    return data


@pytest.fixture
def words():
    data = block_model(240, 3, homophily=0.9)
    favoured = torch.arange(300) % 3 == data.y.unsqueeze(1)
    data.x = (torch.rand(240, 300) < torch.where(favoured, 0.08, 0.02)).float().to_sparse()
    return data


@pytest.fixture
def multigraph():
    """Directed and unsorted, with repeated edges, self-loops and isolated nodes."""
    return Data(
        x=torch.randn(60, 6).double(),
        edge_index=torch.cat([torch.randint(57, (2, 296)), torch.tensor([[0, 5, 1, 1]] * 2)], 1),
        y=torch.randint(6, (60,)),
        edge_weight=torch.rand(300).double() + 0.1,
        edge_attr=torch.randn(300, 3).double(),
        edge_type=torch.randint(3, (300,)),
    )
