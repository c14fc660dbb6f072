"""Searches give whole results by default, and refuse one that cannot fit."""

import pytest
import torch

import gnnreduce as gr
from gnnreduce._base import memory


@pytest.fixture
def three_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "memory_of", lambda _: 3 * 10**9)


def test_a_radius_has_no_cap_by_default():
    x = torch.arange(40.0)
    assert gr.radius_graph(x, 99).shape[1] == 1560 and gr.radius(x, x, 99).shape[1] == 1600
    assert gr.radius(x, x + 0, 99, ignore_same_index=True).shape[1] == 1560
    assert gr.radius_graph(x, 99, max_num_neighbors=32).shape[1] == 1280


@pytest.mark.usefixtures("three_gigabytes")
def test_a_result_that_cannot_fit_is_refused_with_its_size():
    torch.manual_seed(0)
    x, cell = torch.rand(100_000, 3), torch.eye(3)
    for call, message in [
        (lambda: gr.knn_graph(x, 100_000), "10,000,000,000 pairs, which take 200.0 GB.*check k"),
        (lambda: gr.radius_graph(x, 5.0), "10,000,000,000 pairs.*unit of the positions"),
        (lambda: gr.periodic_radius_graph(x[:1000], 5.0, cell), r"about 5\d\d,\d+,\d+ pairs.*unit"),
        (lambda: gr.periodic_radius_graph(x, 5.0, cell), "133,100,.* images.*the same unit"),
    ]:
        with pytest.raises(MemoryError, match=message):
            call()


def test_a_result_that_fits_is_not_refused(monkeypatch):
    """Half of the points are in one small cluster, and the batch has empty graphs."""
    torch.manual_seed(0)
    x = torch.cat([torch.rand(500, 3) * 100, torch.rand(500, 3) / 10])
    batch = torch.arange(1000) // 400 * 2
    expected = gr.radius_graph(x, 1.0, batch)
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "memory_of", lambda _: 23 * expected.shape[1])
    assert torch.equal(gr.radius_graph(x, 1.0, batch), expected)


@pytest.mark.usefixtures("three_gigabytes")
@pytest.mark.parametrize("shear", [1, 100, 10_000])
@pytest.mark.parametrize("pbc", [True, [True, True, False]])
def test_a_sheared_cell_has_the_edges_of_its_lattice(shear, pbc):
    torch.manual_seed(0)
    change = torch.tensor([[1, 0, 0], [shear, 1, 0], [0, shear, 1]], dtype=torch.float64)
    cube, pos = torch.eye(3, dtype=torch.float64) * 3, torch.rand(5, 3, dtype=torch.float64) * 3
    assert gr.periodic_radius_graph(pos[:1], 3.1, change @ cube)[0].shape == (2, 6)
    found = []
    for cell in cube, change @ cube:
        cells, batch = torch.stack([cube, cell]), torch.tensor([0, 0, 1, 1, 1])
        (source, target), shifts = gr.periodic_radius_graph(pos, 4.0, cells, pbc, batch)
        steps = (shifts[:, None] @ cells[batch[target]])[:, 0]
        found.append(sorted(torch.column_stack([source, target, steps]).tolist()))
    assert found[0] == found[1]
