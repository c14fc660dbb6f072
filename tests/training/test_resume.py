import pytest
import torch
from training.scaling.jobs import outcome

from gnnreduce.training import TrainingError, train


class Crash(Exception):
    pass


@pytest.fixture
def steps(monkeypatch):
    """Counts the optimiser's steps down, and crashes when `steps.left` reaches 0."""
    original = torch.optim.Adam.zero_grad

    def zero_grad(self):
        zero_grad.left -= 1
        if zero_grad.left == 0:
            raise Crash
        original(self)

    zero_grad.left = 10**6
    monkeypatch.setattr(torch.optim.Adam, "zero_grad", zero_grad)
    return zero_grad


@pytest.mark.parametrize(
    ("kind", "options", "crash_every"),
    [
        ("blocks", {"model": "mlp", "runs": 2, "patience": 2, "lr": 0.2, "epochs": 50}, 3),
        ("noisy", {"epochs": 15, "runs": 2, "hidden": 8, "layers": 2}, 29),
        ("prices", {"epochs": 6, "folds": 3, "hidden": 8, "effort": "quick"}, 6),
        ("words", {"model": "gat", "hidden": 8}, 2),
        ("blocks", {"model": "sage", "batch_size": 50, "fanout": [3, 2], "folds": 3}, 6),
        ("shapes", {"model": "pna", "batch_size": 12, "hidden": 8, "runs": 2}, 4),
    ],
)
def test_crashes_do_not_change_the_result(kind, options, crash_every, steps, request, tmp_path):
    data, options = request.getfixturevalue(kind), {"epochs": 4, **options}
    expected, result, crashes = outcome(train(data, **options)), None, 0
    while result is None and crashes < 50:
        steps.left = crash_every
        try:
            result = train(data, resume=tmp_path / "state", **options)
        except Crash:
            crashes += 1
    assert crashes > 2 and "resumed from" in result.notes[-1]
    torch.testing.assert_close(outcome(result), expected, rtol=0, atol=0)

    steps.left = 1  # Once it has finished, the same call takes no step.
    again = train(data, resume=tmp_path / "state", **options)
    torch.testing.assert_close(outcome(again), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ({"lr": 0.5}, None, "lr = 0.01, not 0.5"),
        ({"seed": 1}, None, "seed = 0, not 1"),
        ({"model": "sage"}, None, "model = 'gcn', not 'sage'"),
        ({}, "edge_attr", "other edge features"),
        ({}, "x", "other features"),
        ({}, "edge_index", "other edges"),
        ({}, "y", "other labels"),
        ({}, "train_mask", "other splits"),
    ],
)
def test_the_state_of_another_training_is_refused_and_kept(
    options, name, message, blocks, tmp_path
):
    options, blocks.edge_attr = {"model": "gcn", **options}, torch.rand(blocks.num_edges, 1)
    train(blocks, "gcn", epochs=1, resume=tmp_path / "state")
    before = (tmp_path / "state").read_bytes()
    if name:
        values = blocks[name].view(-1)
        values[values.nonzero()[-1]] = 0
    with pytest.raises(TrainingError, match=f"state is from training with {message}"):
        train(blocks, epochs=1, resume=tmp_path / "state", **options)
    assert (tmp_path / "state").read_bytes() == before


def test_a_run_goes_on_with_its_model_and_its_weighing(steps, fraud, tmp_path, monkeypatch):
    options = {"epochs": 4, "resume": tmp_path / "state"}
    with monkeypatch.context() as earlier:  # As before rare classes were weighed.
        earlier.setattr("gnnreduce.training._train.rare_classes", lambda labels: [])
        expected, steps.left = outcome(train(fraud, "sgc", epochs=4, structure=True)), 3
        with pytest.raises(Crash):
            train(fraud, "sgc", structure=True, **options)
    torch.testing.assert_close(outcome(train(fraud, **options)), expected, rtol=0, atol=0)


def test_a_choice_is_not_resumed_as_a_named_model(blocks, tmp_path):
    train(blocks, epochs=1, resume=tmp_path / "state")
    with pytest.raises(TrainingError, match="training with no --model"):
        train(blocks, "gcn", epochs=1, resume=tmp_path / "state")
    with pytest.raises(TrainingError, match="effort = 'normal', not 'quick'"):
        train(blocks, effort="quick", epochs=1, resume=tmp_path / "state")
    with pytest.raises(TrainingError, match="training with no --hidden"):
        train(blocks, hidden=64, epochs=1, resume=tmp_path / "state")


def test_a_setting_that_the_file_lacks_counts_as_its_default(blocks, tmp_path):
    options = {"model": "gcn", "epochs": 2, "resume": tmp_path / "state"}
    train(blocks, **options)
    state = torch.load(tmp_path / "state")
    del state["identity"]["dropout"], state["identity"]["weighted"]
    torch.save(state, tmp_path / "state")
    assert "resumed from" in train(blocks, **options).notes[-1]
    with pytest.raises(TrainingError, match=r"dropout = 0\.5, not 0\.1"):
        train(blocks, dropout=0.1, **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, result: result.classifier.save(path), "not a gnnreduce training state"),
        (lambda path, _: path.write_bytes(path.read_bytes()[:-50]), "truncated"),
        (lambda path, _: torch.save({**torch.load(path), "version": 4}, path), "version 4"),
    ],
)
def test_a_file_that_is_no_state_is_refused_and_kept(damage, message, blocks, tmp_path):
    damage(tmp_path / "state", train(blocks, "gcn", epochs=1, resume=tmp_path / "state"))
    before = (tmp_path / "state").read_bytes()
    with pytest.raises(TrainingError, match=message):
        train(blocks, "gcn", epochs=1, resume=tmp_path / "state")
    assert (tmp_path / "state").read_bytes() == before
