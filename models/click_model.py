"""The `debiased` model: the position-based click model of Richardson et al. (WWW 2007).

The probability of a click is the position's examination probability times the document's attractiveness for the
query. The two factors can be separated as far as the same document has been shown in different positions.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from trailrank.models.fusion.prior import Scores
from trailrank.models.inputs import ID_HASH_COLUMN, ModelInput
from trailrank.models.lifecycle import FirstStageJob, ModelSource, TrainingResult

ITERATION_COUNT = 200
PSEUDO_CLICKS = 1.0
"""Smooths each attractiveness toward 1, as if the pair had this many clicks at exactly its positions' rate."""

# The keys in the weights file.
_PAIR_HASHES_KEY = "pairs"
_LOG_ATTRACTIVENESS_KEY = "appeal"


class ClickModel:
    def __init__(self, pair_hashes: NDArray[np.int64], log_attractiveness: Scores) -> None:
        """`pair_hashes` is sorted, and identifies the query-document pair of each entry of `log_attractiveness`."""
        self._pair_hashes = pair_hashes
        self._log_attractiveness = log_attractiveness

    def score(self, inputs: Sequence[ModelInput], deadline: float = math.inf) -> Scores:
        """Return each candidate's log attractiveness, or 0 if it was never shown for the query."""
        pair_hashes = _hash_pairs(inputs)
        indices = np.searchsorted(self._pair_hashes, pair_hashes).clip(max=len(self._pair_hashes) - 1)
        return np.where(self._pair_hashes[indices] == pair_hashes, self._log_attractiveness[indices], 0.0)


def load_scorer(source: ModelSource) -> ClickModel:
    tensors = load_file(source.require_weights_path())
    return ClickModel(tensors[_PAIR_HASHES_KEY], tensors[_LOG_ATTRACTIVENESS_KEY])


def train_model(job: FirstStageJob) -> TrainingResult:
    """Estimate the two factors in alternation. A log without shown lists gives no model."""
    if not any(labeled.is_shown.sum() > 1 for labeled in job.training):
        return TrainingResult(is_trained=False)

    is_shown = np.concatenate([labeled.is_shown for labeled in job.training])
    positions = np.concatenate([labeled.positions for labeled in job.training])[is_shown]
    is_clicked = np.concatenate([labeled.is_clicked for labeled in job.training])[is_shown]
    impression_hashes = _hash_pairs([labeled.model_input for labeled in job.training])[is_shown]
    pair_hashes, pair_indices = np.unique(impression_hashes, return_inverse=True)

    clicks_by_pair = np.bincount(pair_indices, is_clicked)
    clicks_by_position = np.bincount(positions, is_clicked)
    attractiveness = np.ones(len(pair_hashes))
    for _ in range(ITERATION_COUNT):
        examination = clicks_by_position / np.bincount(positions, attractiveness[pair_indices]).clip(1e-9)
        expected_clicks = np.bincount(pair_indices, examination[positions])
        attractiveness = (clicks_by_pair + PSEUDO_CLICKS) / (expected_clicks + PSEUDO_CLICKS)
    save_file({_PAIR_HASHES_KEY: pair_hashes, _LOG_ATTRACTIVENESS_KEY: np.log(attractiveness)}, job.output_path)
    return TrainingResult()


def _hash_pairs(inputs: Sequence[ModelInput]) -> NDArray[np.int64]:
    """Return, for each candidate, the query's hash followed by the 31-bit hash of the document's id."""
    return np.concatenate(
        [
            model_input.query_hash << 31 | model_input.candidates[:, ID_HASH_COLUMN].astype(np.int64)
            for model_input in inputs
        ]
    )
