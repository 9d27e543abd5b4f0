import numpy as np
import pytest

from trailrank.models.fusion.cascade import PRIOR_WEIGHTS
from trailrank.models.fusion.fitting import ScoredList, fit_weights, select_models

LIST_LENGTH = 6


def simulate_lists(search_count, warm_weight, cold_weight, position_bias=0.0):
    """Clicks follow `prior`, the weighted `useful` scores and the position. `position_proxy` only tracks position."""
    rng = np.random.default_rng(0)
    positions = np.arange(LIST_LENGTH)
    lists = []
    for cold_start_factor in rng.choice([0.0, 1.0], search_count):
        scores = {name: rng.normal(size=LIST_LENGTH) for name in ("prior", "useful", "noise")}
        scores["position_proxy"] = rng.normal(size=LIST_LENGTH) - positions
        weight = cold_weight if cold_start_factor else warm_weight
        logits = scores["prior"] + weight * scores["useful"] - position_bias * positions
        clicked_position = (logits + rng.gumbel(size=LIST_LENGTH)).argmax()
        lists.append(ScoredList(scores, cold_start_factor, positions == clicked_position, positions))
    return lists


def test_fit_weights_recovers_true_weights_despite_position_bias():
    lists = simulate_lists(6000, warm_weight=0.3, cold_weight=1.5, position_bias=0.6)
    weights = fit_weights(lists, ["prior", "useful", "position_proxy"])
    np.testing.assert_allclose(list(weights.values()), [(1, 1), (0.3, 1.5), (0, 0)], atol=0.1)


@pytest.fixture(scope="module")
def selection():
    return select_models(simulate_lists(1000, 0.5, 0.5), ["prior", "useful", "noise"], PRIOR_WEIGHTS)


def test_select_models_drops_a_model_that_adds_nothing(selection):
    weights, _ = selection
    assert list(weights) == ["prior", "useful"]


def test_select_models_reports_each_models_outcome(selection):
    _, results = selection
    assert str(results["noise"]).endswith("not selected")
    assert results["useful"].gain > 0.03


@pytest.mark.parametrize(
    ("search_count", "true_weight", "expected_names"),
    [
        pytest.param(60, 0.1, ["prior"], id="small-gain"),
        pytest.param(60, 4, ["prior", "useful"], id="large-gain"),
        pytest.param(40, 4, ["prior"], id="too-few-searches"),
    ],
)
def test_select_models_on_a_small_sample_needs_a_large_gain(search_count, true_weight, expected_names):
    lists = simulate_lists(search_count, true_weight, true_weight)
    weights, _ = select_models(lists, ["prior", "useful"], PRIOR_WEIGHTS)
    assert list(weights) == expected_names
    assert (weights == PRIOR_WEIGHTS) == (expected_names == ["prior"])
