"""Checkpoints and resume files of version 2, from a search of the earlier kind."""

import shutil

import pandas as pd
import pytest
import torch
from training.version_2.write import CRASHES, HERE, OPTIONS, graph

from gnnreduce.training import Classifier, train


def assert_as_before(table, name):
    expected = pd.read_csv(HERE / f"{name}.csv")
    pd.testing.assert_frame_equal(table[list(expected)], expected, check_dtype=False, atol=2e-3)


def test_a_checkpoint_predicts_as_it_did_on_its_own_graph_and_on_another(tmp_path):
    Classifier.load(HERE / "model.pt").save(tmp_path / "again.pt")
    for path in HERE / "model.pt", tmp_path / "again.pt":
        assert_as_before(Classifier.load(path).predict(graph()), "own")
        assert_as_before(Classifier.load(path).predict(graph(seed=1)), "other")


@pytest.mark.parametrize("name", CRASHES)
def test_a_search_goes_on_to_the_end_that_it_would_have_had(name, tmp_path):
    state, data = shutil.copy(HERE / f"{name}.pt", tmp_path), graph()
    data.edge_attr = torch.rand(data.num_edges, 2)  # That version did not look at them.
    for _ in range(2):  # The second time, the file has today's version.
        result = train(data, resume=state, **OPTIONS)
        assert "resumed from" in result.notes[-1]
        assert_as_before(result.predictions, "own")
        assert_as_before(result.classifier.predict(graph(seed=1)), "other")
