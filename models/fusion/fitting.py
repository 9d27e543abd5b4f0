"""Fits fusion weights to validation clicks by maximum likelihood, and selects the models that add to the others."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from trailrank.core.context import Example
from trailrank.models.fusion.cascade import (
    ScoresByModel,
    SelectionResult,
    Weight,
    Weights,
    combine_scores,
    compute_cold_start_factor,
)
from trailrank.models.fusion.prior import Scores
from trailrank.models.labels import POSITION_COUNT, get_click_labels, get_shown_positions

L2_PENALTY = 1.0
MIN_BASE_WEIGHT = 0.01
MIN_GAIN = 0.001
"""A smaller gain in log-likelihood does not justify a model's latency, however significant it is."""
MIN_GAIN_STANDARD_ERRORS = 1.0
MIN_SEARCH_COUNT = 50
"""With fewer searches, noise selects a model too often, so the default weights are used."""
SMALL_SAMPLE_SEARCH_COUNT = 300
SMALL_SAMPLE_STANDARD_ERRORS = 2.0
"""On a small sample, fitted weights replace the default ones only if they gain this many standard errors."""

_DEFAULT_SUM = "default"


class ScoredList(NamedTuple):
    """A validation search with its models' scores and its labels. At least one candidate is clicked."""

    scores: ScoresByModel
    cold_start_factor: float
    is_clicked: NDArray[np.bool_]
    positions: NDArray[np.int32]

    @classmethod
    def from_example(cls, example: Example, scores: ScoresByModel) -> Self:
        cold_start_factor = compute_cold_start_factor(example.context)
        return cls(scores, cold_start_factor, get_click_labels(example), get_shown_positions(example))

    def add_combined_scores(self, name: str, weights: Weights) -> ScoredList:
        """Return a copy whose `scores` also hold, under `name`, the sum that `weights` define."""
        return self._replace(scores={**self.scores, name: combine_scores(weights, self.scores, self.cold_start_factor)})


def fit_weights(lists: Sequence[ScoredList], model_names: Sequence[str], min_weight: float = 0.0) -> Weights:
    """Return the weights that maximize the likelihood of the clicks. The first model's are never zero."""
    parameters = _ClickLikelihood(lists, model_names).fit(min_weight)
    weight_pairs = parameters[:-POSITION_COUNT].reshape(-1, 2).round(4).tolist()
    return {name: Weight(*pair) for name, pair in zip(model_names, weight_pairs, strict=True)}


def select_models(
    lists: Sequence[ScoredList], model_names: Sequence[str], default_weights: Weights
) -> tuple[Weights, dict[str, SelectionResult]]:
    """Select models by backward elimination, and return their weights and each optional model's result.

    The first of `model_names` is always selected. The others are dropped, lowest gain first, until each remaining one
    has a significant gain. Gains come from two-fold cross-validation.
    """
    base_name, *optional_names = model_names
    if len(lists) < MIN_SEARCH_COUNT:
        return default_weights, {
            name: SelectionResult(is_selected=name in default_weights, search_count=len(lists))
            for name in optional_names
        }
    lists = [scored.add_combined_scores(_DEFAULT_SUM, default_weights) for scored in lists]

    @cache
    def compute_losses(*names: str) -> Scores:
        return _cross_validate(lists, names)

    results: dict[str, SelectionResult] = {}
    while optional_names:
        full_losses = compute_losses(base_name, *optional_names)
        for name in optional_names:
            remaining_names = [remaining for remaining in optional_names if remaining != name]
            gains = compute_losses(base_name, *remaining_names) - full_losses
            results[name] = _test_gains(gains, MIN_GAIN_STANDARD_ERRORS)
        rejected_names = [name for name in optional_names if not results[name].is_selected]
        if not rejected_names:
            break
        optional_names.remove(min(rejected_names, key=lambda name: results[name].gain or 0))

    weights = fit_weights(lists, [base_name, *optional_names])
    if len(lists) < SMALL_SAMPLE_SEARCH_COUNT:
        gains = compute_losses(_DEFAULT_SUM) - compute_losses(base_name, *optional_names)
        if not _test_gains(gains, SMALL_SAMPLE_STANDARD_ERRORS).is_selected:
            weights = default_weights
    return weights, {
        name: result.model_copy(update={"is_selected": name in weights}) for name, result in results.items()
    }


def _cross_validate(lists: Sequence[ScoredList], model_names: Sequence[str]) -> Scores:
    """Return each list's loss under the weights fitted on the half of `lists` that it is not in."""
    middle = len(lists) // 2
    first_half = _ClickLikelihood(lists[:middle], model_names)
    second_half = _ClickLikelihood(lists[middle:], model_names)
    return np.concatenate([first_half.compute_losses(second_half.fit()), second_half.compute_losses(first_half.fit())])


def _test_gains(gains: Scores, min_standard_errors: float) -> SelectionResult:
    gain = float(gains.mean())
    standard_error = float(gains.std() / len(gains) ** 0.5)
    return SelectionResult(
        is_selected=gain > max(min_standard_errors * standard_error, MIN_GAIN),
        gain=gain,
        standard_error=standard_error,
        search_count=len(gains),
    )


class _ClickLikelihood:
    """A softmax click model over the concatenated candidates of many lists.

    Its parameter vector holds a warm and a cold weight for each model, followed by an offset for each position.
    """

    def __init__(self, lists: Sequence[ScoredList], model_names: Sequence[str]) -> None:
        self._list_lengths = [len(scored.is_clicked) for scored in lists]
        self._list_starts = np.cumsum([0, *self._list_lengths[:-1]])
        self._is_clicked = np.concatenate([scored.is_clicked for scored in lists])
        self._positions = np.concatenate([scored.positions for scored in lists])
        cold_start_factors = np.repeat([scored.cold_start_factor for scored in lists], self._list_lengths)
        rows = []
        for name in model_names:
            scores = np.concatenate([scored.scores[name] - scored.scores[name].max() for scored in lists])
            rows += [(1 - cold_start_factors) * scores, cold_start_factors * scores]
        self._design_matrix = np.array(rows)

    def fit(self, min_weight: float = 0.0) -> Scores:
        weight_count = len(self._design_matrix)
        base_bounds = [(max(min_weight, MIN_BASE_WEIGHT), None)] * 2
        bounds = base_bounds + [(min_weight, None)] * (weight_count - 2) + [(None, None)] * POSITION_COUNT
        initial = np.concatenate([np.full(weight_count, 2 / weight_count), np.zeros(POSITION_COUNT)])
        return minimize(self._compute_objective, initial, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-7).x

    def compute_losses(self, parameters: Scores) -> Scores:
        """Return, for each list, the negative log of the total probability of its clicked candidates."""
        losses, _ = self._compute_losses_and_score_gradients(parameters)
        return losses

    def _compute_losses_and_score_gradients(self, parameters: Scores) -> tuple[Scores, Scores]:
        weights, position_offsets = np.split(parameters, [-POSITION_COUNT])
        scores = weights @ self._design_matrix + position_offsets[self._positions]
        max_scores = self._broadcast(np.maximum.reduceat(scores, self._list_starts))
        odds = np.exp((scores - max_scores).clip(-300))
        total_odds = np.add.reduceat(odds, self._list_starts)
        clicked_odds = np.add.reduceat(odds * self._is_clicked, self._list_starts)
        gradients = odds * (self._broadcast(1 / total_odds) - self._is_clicked * self._broadcast(1 / clicked_odds))
        return np.log(total_odds / clicked_odds), gradients

    def _compute_objective(self, parameters: Scores) -> tuple[float, Scores]:
        """Return the regularized total loss and its gradient."""
        losses, score_gradients = self._compute_losses_and_score_gradients(parameters)
        weight_gradient = self._design_matrix @ score_gradients
        position_gradient = np.bincount(self._positions, score_gradients, POSITION_COUNT)
        gradient = np.concatenate([weight_gradient, position_gradient]) + L2_PENALTY * parameters
        return losses.sum() + L2_PENALTY * parameters @ parameters / 2, gradient

    def _broadcast(self, list_values: Scores) -> Scores:
        """Repeat each list's value for each of its candidates."""
        return np.repeat(list_values, self._list_lengths)
