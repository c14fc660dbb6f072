"""Wrote the files beside it at commit 1747b86. The structure won, and a class is rare."""

from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch

from gnnreduce.datasets import block_model
from gnnreduce.training import train

HERE = Path(__file__).parent
OPTIONS = {"epochs": 12, "hidden": 4, "lr": 0.05, "runs": 2}
# The steps after which training crashed.
CRASHES = {"trials": 6, "finalists": 20, "second_run": 36}


def graph(seed=0):
    data = block_model(120, 6, homophily=0.95, num_features=1, signal=0, seed=seed)
    data.y, data.class_names = (data.y == 0).long(), ["common", "rare"]
    return data


def crash(name):
    steps, real = list(range(CRASHES[name])), torch.optim.Adam.step

    def step(optimizer):
        steps.pop()
        real(optimizer)

    with mock.patch.object(torch.optim.Adam, "step", step), suppress(IndexError):
        train(graph(), resume=HERE / f"{name}.pt", **OPTIONS)


if __name__ == "__main__":
    for name in CRASHES:
        crash(name)
    result = train(graph(), **OPTIONS)
    result.classifier.save(HERE / "model.pt")
    tables = result.predictions, result.classifier.predict(graph(seed=1))
    for name, table in zip(("own", "other"), tables, strict=True):
        table[["prediction", "p_rare"]].to_csv(HERE / f"{name}.csv", index=False)
