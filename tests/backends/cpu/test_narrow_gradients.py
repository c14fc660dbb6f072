"""A node with no edges has no winner, which the scatter of a max's gradient must pass over."""

import pytest
import torch

import gnnreduce as gr


@pytest.mark.parametrize("row", [(), (1,), (2,), (9,)])
@pytest.mark.parametrize("nodes", [63, 64, 300])
@pytest.mark.parametrize("reduce", ["min", "max"])
def test_nodes_after_an_isolated_one_still_pass_on_their_gradient(row, nodes, reduce):
    target = torch.arange(nodes)[torch.arange(nodes) % 5 != 2]
    source = torch.randint(nodes, target.shape)
    x = torch.randn(nodes, *row, requires_grad=True)
    grad = torch.randn(nodes, *row)
    gr.propagate(x, torch.stack([source, target]), reduce).backward(grad)
    # With one edge a node, its source wins every column.
    torch.testing.assert_close(x.grad, torch.zeros_like(grad).index_add_(0, source, grad[target]))
