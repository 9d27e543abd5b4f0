import time

import pytest
import torch
from transformers import BertForSequenceClassification

from tests.support.sgr_examples import CPU, DEVICES
from tests.support.tiny_bert import TEXTS, save_tiny_bert
from trailrank.core.errors import UnavailableError
from trailrank.core.settings import Settings
from trailrank.models.encoders.cross_encoder import CrossEncoder

QUERY = "a big sofa"
MAX_TOKENS = 16
"""Low enough to truncate the longest of `TEXTS`."""


@pytest.fixture(scope="module")
def tiny_model_name(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("bert"), BertForSequenceClassification)


@pytest.fixture(params=["random_weights", "pretrained"])
def model_name(request, tiny_model_name):
    return Settings().cross_encoder if request.param == "pretrained" else tiny_model_name


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_fused_cross_encoder_matches_transformers(model_name, device):
    cross_encoder = CrossEncoder(model_name, device, torch.float32, MAX_TOKENS)
    expected_scores = cross_encoder.score(QUERY, TEXTS)

    cross_encoder.fuse()

    assert cross_encoder.score(QUERY, TEXTS) == pytest.approx(expected_scores, abs=1e-4)


def test_cross_encoder_raises_after_deadline(tiny_model_name):
    cross_encoder = CrossEncoder(tiny_model_name, CPU, torch.float32, MAX_TOKENS)

    with pytest.raises(UnavailableError, match="deadline"):
        cross_encoder.score_pairs([(QUERY, "red sofa")], time.monotonic() - 1)
