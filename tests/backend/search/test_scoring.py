"""Ranking when a model is untrained or does not respond."""

import threading

import pytest

from tests.support.api_client import get_hit_ids, open_api_client, publish_untrained_bundle
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.models.sgr.scorer import SgrScorer

LAMP_DOCUMENTS = [
    Document("lamp", "Desk lamp"),
    Document("red", "Red desk lamp with a long arm"),
    Document("pan", "Pan"),
]
KETTLE_DOCUMENTS = [
    Document("answer", "Boiling vinegar gets the limescale out"),
    Document("echo", "How to clean a kitchen; how to buy a kettle"),
    Document("plain", "Descale a kettle with vinegar"),
]
KETTLE_QUERY = "how to clean a kettle"


@pytest.fixture(scope="module")
def untrained_client(tmp_path_factory):
    settings = Settings(data=tmp_path_factory.mktemp("data"), deadline_ms=60_000)
    with open_api_client(settings, KETTLE_DOCUMENTS) as api_client:
        yield api_client


def test_untrained_deployment_ranks_by_text_and_reports_sgr_as_degraded(tmp_path):
    with open_api_client(Settings(data=tmp_path, deadline_ms=60_000), LAMP_DOCUMENTS) as api_client:
        response = api_client.search("desk lamp", user_id="new")
    assert get_hit_ids(response) == ["lamp", "red"]
    assert response["degraded"] == ["sgr"]
    assert response["model_version"] is None


def test_auto_and_fast_return_the_same_documents(untrained_client):
    assert sorted(untrained_client.search_ids(KETTLE_QUERY)) == sorted(
        untrained_client.search_ids(KETTLE_QUERY, ranker="fast")
    )


def test_text_reranker_contributes_to_a_query_without_clicks(untrained_client):
    top_hit = untrained_client.search(KETTLE_QUERY, explain=True)["hits"][0]
    assert top_hit["explain"]["contributions"]["text"] > 0


def test_untrained_ranker_falls_back_to_fast(untrained_client):
    response = untrained_client.search(KETTLE_QUERY, ranker="hexa", explain=True)
    assert get_hit_ids(response) == untrained_client.search_ids(KETTLE_QUERY, ranker="fast")
    assert response["degraded"] == ["hexa"]


def test_search_skips_a_reranker_that_hangs(tmp_path, tiny_llm, monkeypatch):
    settings = Settings(data=tmp_path, llm=tiny_llm, deadline_ms=200)
    publish_untrained_bundle(settings)
    search_finished = threading.Event()

    def score_after_search(*_):
        search_finished.wait(60)
        return [0, 99]

    with open_api_client(settings, LAMP_DOCUMENTS) as api_client:
        monkeypatch.setattr(SgrScorer, "score", score_after_search)
        response = api_client.search("desk lamp")
        search_finished.set()
    assert get_hit_ids(response) == ["lamp", "red"]
    assert "sgr" in response["degraded"]
