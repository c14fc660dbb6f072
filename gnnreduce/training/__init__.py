"""Ready models for nodes and graphs: training, checkpoints and predictions."""

from gnnreduce.training._blocks.layerwise import Layerwise
from gnnreduce.training._classifier import Classifier
from gnnreduce.training._distributed.partition import Partition
from gnnreduce.training._files.predictions import write_predictions
from gnnreduce.training._result import Result, TrainingInterrupted
from gnnreduce.training._settings import TrainingError
from gnnreduce.training._tasks.scores import Run
from gnnreduce.training._train import train

__all__ = [
    "Classifier",
    "Layerwise",
    "Partition",
    "Result",
    "Run",
    "TrainingError",
    "TrainingInterrupted",
    "train",
    "write_predictions",
]
