"""Two and four real processes, against PyG and against one process."""

import shutil

import numpy as np
import pytest
import torch
from datasets.manifests import bless
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from training.scaling import jobs

from gnnreduce.datasets import block_model, load, store
from gnnreduce.datasets._stored.reader import stored_facts
from gnnreduce.training import Partition, TrainingError, train
from gnnreduce.training._settings import CONVS, MODELS


@pytest.mark.parametrize(("size", "parts"), [(2, None), (2, 4), (4, 4), (3, 4)])
def test_a_partitioned_layer_has_the_loss_and_gradients_of_pyg_on_the_whole_graph(
    size, parts, multigraph, launch, tmp_path
):
    data = given = multigraph
    if parts:
        store(data, tmp_path, parts=parts)
        data, given = load(tmp_path), tmp_path
    models = {name: jobs.TwoLayers(name, pyg) for name in jobs.LAYERS}
    weights = {name: model.state_dict() for name, model in models.items()}
    nodes, edges, found = zip(*launch(size, jobs.losses_and_gradients, given, weights), strict=True)

    assert sorted(torch.cat(nodes).tolist()) == list(range(data.num_nodes))
    assert sorted(torch.cat(edges).tolist()) == list(range(data.num_edges))
    assert max(map(len, nodes)) < 1.5 * data.num_nodes / size
    for name, model in models.items():
        x = data.x.clone().requires_grad_()
        out = model(x, data.edge_index, data[model.takes] if model.takes else None)
        loss = torch.nn.functional.cross_entropy(out, data.y, reduction="sum")
        loss.backward()
        totals = {"loss": loss, **{n: p.grad for n, p in model.named_parameters()}}
        for own, of_rank in zip(nodes, found, strict=True):
            expected = {name: (totals, out[own], x.grad[own])}
            torch.testing.assert_close({name: of_rank[name]}, expected, rtol=1e-9, atol=1e-9)


# Without dropout, and with every neighbour, nothing depends on which process holds a node.
EXACT = {"epochs": 3, "hidden": 8, "dropout": 0.0, "lr": 1e-3}
SAMPLED = {"batch_size": 40, "fanout": [-1, -1]}
SHALLOW = {"model": "residual", "norm": "layer", "layers": 2}


def assert_like_one_process(requests, found):
    for position, (data, options) in enumerate(requests):
        torch.testing.assert_close(found[-1][position], found[0][position], rtol=0, atol=0)
        expected = jobs.outcome(train(data if isinstance(data, Data) else load(data), **options))
        actual = dict(found[0][position])
        if options.get("model") in ("gin", "pna"):
            # A bias before batch normalisation has a gradient of rounding, which Adam inflates.
            actual, expected = ([e[0] for e in of["losses"][0]] for of in (actual, expected))
        # Adam turns the rounding of a tiny gradient into a share of a whole step.
        rounding = {"rtol": 1e-4, "atol": options["lr"] / 5}
        torch.testing.assert_close({str(options): actual}, {str(options): expected}, **rounding)


@pytest.mark.parametrize("size", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_partitioned_training_is_that_of_one_process(
    size, blocks, words, noisy, prices, fraud, payments, launch, tmp_path
):
    store(blocks, tmp_path, parts=4)
    requests = [(tmp_path, {**EXACT, "model": model}) for model in MODELS]
    requests += [
        (blocks, {**EXACT, "model": "gcn", "weighted": True, "runs": 2}),
        (words, {**EXACT, "model": "sage"}),
        (block_model(80, num_features=0), {**EXACT, "model": "gcn", "folds": 3}),
        (noisy, {**EXACT, "epochs": 6, "lr": 0.05, "layers": 2}),
        (prices, {**EXACT, "model": "sage"}),
        (fraud, {**EXACT, "model": "sage"}),
        *((payments, {**EXACT, **SHALLOW, "conv": conv}) for conv in CONVS),
    ]
    assert_like_one_process(requests, launch(size, jobs.trainings, requests))


def test_sampled_training_is_that_of_one_process(blocks, words, prices, payments, launch):
    requests = [(blocks, {**EXACT, **SAMPLED, "model": name}) for name in ("gcn", "sage", "gat")]
    requests += [
        (blocks, {**EXACT, **SAMPLED, "model": "gin", "fanout": [-1]}),
        (words, {**EXACT, **SAMPLED, "model": "gcn"}),
        (payments, {**EXACT, **SAMPLED, **SHALLOW, "conv": "gine"}),
        (prices, {**EXACT, **SAMPLED, "epochs": 1, "batch_size": 100, "norm": "layer"}),
        # One process of the three has no share of any batch.
        (load("karate"), {**EXACT, **SAMPLED, "model": "sage", "batch_size": 2, "epochs": 1}),
    ]
    assert_like_one_process(requests, launch(3, jobs.trainings, requests))


def test_a_process_reads_no_features_or_edges_but_its_own(blocks, launch, tmp_path):
    store(blocks, tmp_path / "whole", parts=2)
    data = load(tmp_path / "whole")
    is_second = np.arange(240) >= stored_facts(data).part_starts[1]
    folders = [shutil.copytree(tmp_path / "whole", tmp_path / name) for name in "01"]
    for folder, is_foreign in zip(folders, (is_second, ~is_second), strict=True):
        np.memmap(folder / "x.bin", np.float32, "r+", shape=(240, 8))[is_foreign] = np.nan
        sources = np.memmap(folder / "edge_index.bin", np.int64, "r+", shape=data.num_edges)
        sources[is_foreign[data.edge_index[1]]] = 2**50
        for name in ("x.bin", "edge_index.bin"):
            bless(folder / name)
    each = [{**EXACT, "model": model} for model in ("gcn", "pna")]
    found = launch(2, jobs.trainings_from_own_folder, folders, each)
    assert_like_one_process([(data, options) for options in each], found)


def test_a_process_may_own_no_node(launch):
    data = Data(torch.eye(3), torch.tensor([[0, 1], [1, 2]]), y=torch.tensor([0, 1, 0]))
    data.train_mask, data.val_mask, data.test_mask = torch.eye(3, dtype=torch.bool)
    requests = [(data, {**EXACT, "model": model}) for model in ("gcn", "sage", "gat")]
    assert_like_one_process(requests, launch(4, jobs.trainings, requests))


@pytest.mark.parametrize(
    ("options", "victim", "step"),
    [({"model": "gin"}, 1, 9), ({"model": "sage", "batch_size": 50, "fanout": [3, 2]}, 0, 26)],
    ids=["partitioned", "sampled"],
)
def test_a_run_whose_worker_is_killed_resumes_to_the_same_bits(
    options, victim, step, blocks, launch, tmp_path
):
    options = {**options, "epochs": 6, "runs": 2, "hidden": 8}
    expected = launch(3, jobs.trainings, [(blocks, options)])
    options["resume"] = tmp_path / "state.pt"
    ends = launch(3, jobs.training_with_a_death, blocks, options, victim, step, may_fail=True)
    assert ends.pop(victim) is None
    for end in ends:
        assert type(end) is ConnectionError and "lost contact" in str(end), end.trace
    state = torch.load(options["resume"])
    assert (len(state["finished"]), len(state["fits"][0]["history"]["epochs"])) == (1, 2)
    # A run that began again would reach this step, and one that goes on does not.
    resumed = launch(3, jobs.training_with_a_death, blocks, options, victim, step)
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_after_ctrl_c_in_one_process_all_hold_the_best_model_so_far(blocks, launch):
    options = {**EXACT, "model": "gcn"}
    found = launch(2, jobs.training_with_ctrl_c, blocks, {**options, "epochs": 50}, 1, 4)
    for each in found:  # Ctrl-C does not wait for the baselines.
        assert list(each["baselines"]) == ["majority_class"]
        each["baselines"] = train(blocks, **options).baselines
    assert_like_one_process([(blocks, options)], [[each] for each in found])


def test_every_process_hears_of_a_bad_state_file(blocks, launch, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    requests = [(blocks, {"resume": tmp_path / "notes.txt"})]
    for end in launch(2, jobs.trainings, requests, may_fail=True):
        assert isinstance(end, TrainingError) and "not a readable training state" in str(end)


def test_without_a_group_it_says_what_is_missing(blocks):
    with pytest.raises(TrainingError, match="needs torchrun"):
        train(blocks, distributed=True)
    with pytest.raises(TrainingError, match="init_process_group first"):
        Partition(blocks)
    with pytest.raises(TrainingError, match="one graph, not a collection"):
        train([Data(edge_index=blocks.edge_index, num_nodes=240)], distributed=True)
