import pytest
from huggingface_hub import get_session
from transformers import AutoConfig, AutoModel, AutoTokenizer

from trailrank.core.errors import UnavailableError
from trailrank.core.settings import Settings
from trailrank.models.pretrained import load_pretrained


def test_load_pretrained_downloads_vocabulary_missing_from_cache(tmp_path):
    name = Settings().cross_encoder
    AutoConfig.from_pretrained(name, cache_dir=tmp_path)

    tokenizer = load_pretrained(AutoTokenizer, name, cache_dir=tmp_path)

    assert tokenizer.tokenize("red sofa") == ["red", "sofa"]


@pytest.mark.parametrize("auto_class", [AutoConfig, AutoTokenizer, AutoModel])
def test_load_pretrained_sends_no_request_for_a_cached_model(auto_class, monkeypatch):
    load_pretrained(auto_class, Settings().encoder)
    requests = []
    monkeypatch.setitem(get_session().event_hooks, "request", [requests.append])

    load_pretrained(auto_class, Settings().encoder)

    assert requests == []


def test_load_pretrained_rejects_directory_without_vocabulary(tmp_path):
    AutoConfig.for_model("bert").save_pretrained(tmp_path)

    with pytest.raises(UnavailableError, match="no vocabulary"):
        load_pretrained(AutoTokenizer, str(tmp_path))
