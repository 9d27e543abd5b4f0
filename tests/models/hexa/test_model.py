import numpy as np
import pytest

from tests.models.hexa.searches import CANDIDATES, CONTEXT_WITH_CLICKS, CONTEXT_WITH_SESSION, TURNS
from tests.support.sgr_examples import DEVICES
from trailrank.core.context import Context
from trailrank.models.hexa.model import HexaRanker

CONTEXTS = [Context("jaguar"), CONTEXT_WITH_SESSION, CONTEXT_WITH_CLICKS, Context("jaguar", turns=TURNS[:1])]


@pytest.fixture
def inputs(featurizer):
    return [featurizer.build_input(context, CANDIDATES, ["hexa"]) for context in CONTEXTS]


@pytest.fixture
def ranker(featurizer):
    return HexaRanker(featurizer.embeddings).eval()


@pytest.mark.parametrize("device", DEVICES)
def test_hexa_batch_equals_single_inputs(ranker, inputs, device):
    expected = np.concatenate([ranker.score([model_input]) for model_input in inputs])
    np.testing.assert_allclose(ranker.move_to(device).score(inputs), expected, atol=1e-4)


def test_hexa_scores_are_repeatable(ranker, inputs, featurizer):
    rebuilt_input = featurizer.build_input(CONTEXT_WITH_CLICKS, CANDIDATES, ["hexa"])
    np.testing.assert_allclose(ranker.score([rebuilt_input]), ranker.score([inputs[2]]), atol=1e-6)


def test_hexa_scores_depend_on_both_graphs(ranker, inputs):
    distinct_scores = {tuple(ranker.score([model_input]).round(3)) for model_input in inputs}
    assert len(distinct_scores) == len(inputs)


def test_hexa_scores_the_same_after_save_and_load(ranker, inputs, featurizer, tmp_path):
    ranker.save(tmp_path / "hexa.safetensors")
    loaded_ranker = HexaRanker(featurizer.embeddings).load(tmp_path / "hexa.safetensors")
    np.testing.assert_array_equal(loaded_ranker.score(inputs), ranker.score(inputs))
