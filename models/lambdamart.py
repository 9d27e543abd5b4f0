"""The `counters` model: LambdaMART over the text, click and session features, trained with LightGBM."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv
from numpy.typing import NDArray

from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.fusion.prior import Scores
from trailrank.models.inputs import LabeledInput, ModelInput
from trailrank.models.lifecycle import FirstStageJob, ModelSource, TrainingResult

MIN_TREE_COUNT = 100
"""Early stopping starts here. If a few queries make up the log, validation noise would stop it after a few trees."""
MAX_TREE_COUNT = 500
EARLY_STOPPING_ROUNDS = 60

_PARAMETERS = {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 12,
    "lambdarank_position_bias_regularization": 0.1,
    "metric": "ndcg",
    "eval_at": [10],
    "learning_rate": 0.07,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 10,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class LambdaMartRanker:
    def __init__(self, model_text: str) -> None:
        self._booster = lightgbm.Booster(model_str=model_text)

    def score(self, inputs: Sequence[ModelInput], deadline: float = math.inf) -> Scores:
        # One search is too small to gain from threads. 0 means all cores.
        thread_count = 1 if len(inputs) == 1 else 0
        return np.asarray(self._booster.predict(_stack_features(inputs), num_threads=thread_count))

    def compute_feature_importance(self) -> dict[str, float]:
        """Return each used feature's fraction of the total split gain, highest first."""
        gains = self._booster.feature_importance("gain")
        used_indices = [index for index in np.argsort(-gains, kind="stable") if gains[index] > 0]
        return {FEATURE_NAMES[index]: round(float(gains[index] / gains.sum()), 6) for index in used_indices}

    def save(self, path: Path) -> None:
        path.write_text(self._booster.model_to_string(), "utf-8")


def load_scorer(source: ModelSource) -> LambdaMartRanker:
    return LambdaMartRanker(source.require_weights_path().read_text("utf-8"))


def train_model(job: FirstStageJob) -> TrainingResult:
    ranker = train_lambdamart(job.training, job.validation, job.seed)
    ranker.save(job.output_path)
    return TrainingResult(feature_importance=ranker.compute_feature_importance())


def train_lambdamart(
    training: Sequence[LabeledInput], validation: Sequence[LabeledInput], seed: int
) -> LambdaMartRanker:
    """Add trees until nDCG@10 on `validation` stops improving. With no `validation`, add `MAX_TREE_COUNT`."""
    parameters = _PARAMETERS | {"seed": seed}
    early_stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)

    def check_early_stopping(progress: CallbackEnv) -> None:
        if validation and progress.iteration >= MIN_TREE_COUNT:
            early_stopping(replace(progress, begin_iteration=MIN_TREE_COUNT))

    training_set = _build_dataset(training, parameters)
    validation_sets = [_build_dataset(validation, parameters, training_set)] if validation else []
    booster = lightgbm.train(
        parameters, training_set, MAX_TREE_COUNT, valid_sets=validation_sets, callbacks=[check_early_stopping]
    )
    return LambdaMartRanker(booster.model_to_string())


def _build_dataset(
    labeled_inputs: Sequence[LabeledInput], parameters: dict[str, Any], reference: lightgbm.Dataset | None = None
) -> lightgbm.Dataset:
    positions = np.concatenate([labeled.positions for labeled in labeled_inputs])
    return lightgbm.Dataset(
        _stack_features([labeled.model_input for labeled in labeled_inputs]),
        np.concatenate([labeled.is_clicked for labeled in labeled_inputs]),
        reference,
        group=[len(labeled.is_clicked) for labeled in labeled_inputs],
        position=positions if positions.any() else None,
        params=parameters,
    )


def _stack_features(inputs: Sequence[ModelInput]) -> NDArray[np.float32]:
    return np.concatenate([model_input.features for model_input in inputs], dtype=np.float32)
