import numpy as np
import pandas as pd
import pytest
import torch

from gnnreduce.training import Classifier, train, write_predictions


@pytest.mark.parametrize("options", [{}, {"batch_size": 100}])
def test_the_embeddings_are_what_the_last_linear_map_turns_into_the_predictions(options, blocks):
    result = train(blocks, "residual", hidden=12, epochs=5, **options)
    classifier = result.classifier
    table = classifier.embed(blocks)
    assert table.shape == (240, 12) and list(table.index) == blocks.node_ids
    logits = classifier._calibration(classifier._model.output(torch.tensor(table.to_numpy())))
    expected = result.predictions[["p_0", "p_1", "p_2"]]
    np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=2e-4)


def test_a_collection_has_a_row_for_each_graph_whatever_its_company(shapes):
    classifier = train(shapes, "gin", hidden=8, epochs=2).classifier
    table = classifier.embed(shapes)
    assert table.shape == (40, 8)
    np.testing.assert_allclose(classifier.embed(shapes[7:9]), table[7:9], atol=1e-4, rtol=1e-4)


def test_they_survive_a_checkpoint_and_a_file(blocks, tmp_path):
    classifier = train(blocks, epochs=6, hidden=8).classifier
    classifier.save(tmp_path / "model")
    table = Classifier.load(tmp_path / "model").embed(blocks)
    pd.testing.assert_frame_equal(table, classifier.embed(blocks))
    write_predictions(table, tmp_path / "table.csv")
    again = pd.read_csv(tmp_path / "table.csv", index_col="id", dtype={"id": str})
    pd.testing.assert_frame_equal(again.astype("float32"), table, check_exact=True)
