import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, BertModel

from tests.support.sgr_examples import DEVICES
from tests.support.tiny_bert import TEXTS, save_tiny_bert
from trailrank.core.settings import Settings
from trailrank.models.encoders import bert
from trailrank.models.encoders.bi_encoder import BiEncoder
from trailrank.models.pretrained import load_pretrained

pytestmark = pytest.mark.parametrize("device", DEVICES, ids=str)


@pytest.fixture(scope="module", params=["random_weights", "pretrained"])
def model_name(request, tmp_path_factory):
    if request.param == "pretrained":
        return Settings().encoder
    return save_tiny_bert(tmp_path_factory.mktemp("bert"), BertModel)


@pytest.fixture(scope="module")
def expected_embeddings(model_name):
    """The normalized mean of transformers' hidden states for each of `TEXTS`, computed one text at a time."""
    model = load_pretrained(AutoModel, model_name)
    tokenizer = load_pretrained(AutoTokenizer, model_name)
    with torch.no_grad():
        means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(dim=1) for text in TEXTS]
    return torch.nn.functional.normalize(torch.cat(means)).numpy()


@pytest.fixture(autouse=True)
def _use_small_passes(monkeypatch):
    """Make `TEXTS` span several forward passes."""
    monkeypatch.setattr(bert, "TOKENS_PER_PASS", 12)


@pytest.mark.parametrize("text_count", [1, len(TEXTS)])
def test_bi_encoder_matches_transformers(model_name, expected_embeddings, device, text_count):
    embeddings = BiEncoder(model_name, device, torch.float32).encode(TEXTS[:text_count])

    np.testing.assert_allclose(embeddings, expected_embeddings[:text_count], atol=1e-5)


def test_bi_encoder_matches_transformers_without_fused_pass(model_name, expected_embeddings, device, monkeypatch):
    monkeypatch.setattr(bert, "is_standard_bert", lambda _model: False)

    embeddings = BiEncoder(model_name, device, torch.float32).encode(TEXTS)

    np.testing.assert_allclose(embeddings, expected_embeddings, atol=1e-5)


def test_bi_encoder_matches_transformers_without_onednn(model_name, expected_embeddings, device, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)

    embeddings = BiEncoder(model_name, device, torch.float32).encode(TEXTS)

    np.testing.assert_allclose(embeddings, expected_embeddings, atol=1e-5)
