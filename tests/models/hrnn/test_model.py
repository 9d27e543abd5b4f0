from random import Random

import numpy as np
import pytest

from tests.models.hrnn.histories import CANDIDATES, SESSIONS, build_context, create_ranker
from tests.support.sgr_examples import DEVICES
from trailrank.core.context import Candidate, Context, DocumentClickStats
from trailrank.core.records import Document
from trailrank.models.hrnn.model import ENCODER_CLASSES
from trailrank.models.inputs import LabeledInput


def compute_attention(featurizer, query):
    context = build_context(SESSIONS, query)
    model_input = featurizer.build_input(context, CANDIDATES, ["hrnn"])
    sessions = create_ranker(featurizer).get_attended_sessions(context, model_input)
    return np.array([session.weight for session in sessions])


def test_attention_is_a_distribution_over_the_sessions(featurizer):
    attention = compute_attention(featurizer, "jaguar")
    assert len(attention) == len(SESSIONS)
    assert attention.sum() == pytest.approx(1)


def test_attention_depends_on_the_query(featurizer):
    difference = compute_attention(featurizer, "jaguar") - compute_attention(featurizer, "python")
    assert np.abs(difference).max() > 0.005


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_name", ENCODER_CLASSES)
def test_score_ignores_padding_and_later_sessions_in_the_batch(featurizer, model_name, device):
    ranker = create_ranker(featurizer, model_name).move_to(device)
    contexts = [build_context(SESSIONS[:session_count]) for session_count in (2, 0, 3)]
    inputs = [featurizer.build_input(context, CANDIDATES, [model_name]) for context in contexts]
    expected = np.concatenate([ranker.score([model_input]) for model_input in inputs])
    np.testing.assert_allclose(ranker.score(inputs), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("sessions", "is_personalized"),
    [pytest.param(SESSIONS[2:], False, id="four-events"), pytest.param(SESSIONS[:2], True, id="five-events")],
)
def test_score_is_personalized_from_five_events(featurizer, sessions, is_personalized):
    ranker = create_ranker(featurizer)
    model_input = featurizer.build_input(build_context(sessions), CANDIDATES, ["hrnn"])
    general_scores = ranker.score([model_input._replace(history=None)])
    assert (ranker.score([model_input]) != general_scores).any() == is_personalized


def test_rarely_clicked_documents_share_one_id_embedding(featurizer):
    candidates = [Candidate(Document(doc_id, "Kettle")) for doc_id in ("frequent", "rare", "unclicked")]
    model_input = featurizer.build_input(Context("jaguar"), candidates, ["hrnn"])
    clicked_indices = [0, 0, 0, 0, 0, 1]
    ranker = create_ranker(featurizer)
    ranker.fit_statistics(
        [LabeledInput(model_input, np.arange(3) == index, np.zeros(3), np.zeros(3), "") for index in clicked_indices]
    )
    frequent_score, rare_score, unclicked_score = ranker.score([model_input])
    assert rare_score == pytest.approx(unclicked_score, abs=1e-6)
    assert frequent_score != pytest.approx(rare_score, abs=1e-6)


@pytest.fixture
def sample_candidates(featurizer):
    """Return a function that samples from 65 candidates. Each has its popularity as its position; 64 is clicked."""
    candidates = [
        Candidate(Document(str(index), "Kettle"), click_stats=DocumentClickStats(index)) for index in range(65)
    ]
    model_input = featurizer.build_input(Context("jaguar"), candidates, [])
    labeled = LabeledInput(model_input, np.arange(65) == 64, np.zeros(65), np.arange(65), "")
    return lambda seed: create_ranker(featurizer).sample_candidates(labeled, Random(seed))


@pytest.mark.parametrize("seed", [0, 1])
def test_sample_keeps_the_click_and_the_most_popular_negatives(sample_candidates, seed):
    sample, _ = sample_candidates(seed)
    assert set(sample.positions[16:]) == set(range(48, 65))


def test_sample_takes_the_other_negatives_at_random(sample_candidates):
    first_sample, _ = sample_candidates(0)
    second_sample, _ = sample_candidates(1)
    assert set(first_sample.positions[:16]) != set(second_sample.positions[:16])


def test_sampling_corrections_represent_every_candidate(sample_candidates):
    _, log_counts = sample_candidates(0)
    assert np.exp(log_counts).sum() == pytest.approx(65)
