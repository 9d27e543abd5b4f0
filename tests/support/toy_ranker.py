"""A complete first-stage model in one module: it learns whether visitors prefer long or short titles."""

import math

import numpy as np

from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.lifecycle import TrainingResult

TITLE_LENGTH_COLUMN = FEATURE_NAMES.index("title_length")


class TitleLengthRanker:
    def __init__(self, weight):
        self._weight = weight

    def score(self, inputs, deadline=math.inf):
        lengths = [model_input.features[:, TITLE_LENGTH_COLUMN] for model_input in inputs]
        return self._weight * np.concatenate(lengths, dtype=np.float64)


def load_scorer(source):
    return TitleLengthRanker(float(source.require_weights_path().read_text()))


def train_model(job):
    differences = []
    for labeled in job.training:
        lengths = labeled.model_input.features[:, TITLE_LENGTH_COLUMN]
        differences.append(float(lengths[labeled.is_clicked].mean() - lengths.mean()))
    job.output_path.write_text(str(np.sign(np.mean(differences))))
    return TrainingResult()
