"""The rerank routes, called through Cohere's own client."""

import cohere
import httpx
import pytest

from tests.support.api_client import open_api_client, serve_on_socket
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.settings import Settings

SEARCH_KEY = "key"
CLICK_TIME_MS = 10**12
TEXTS = ["Bananas are rich in potassium.", "Oslo is the capital of Norway.", "Capital gains are taxed."]


@pytest.fixture(scope="module")
def client_options(tmp_path_factory):
    """The options of a client of a deployment in which nine users clicked "Candle" after searching for "lamp"."""
    settings = Settings(data=tmp_path_factory.mktemp("data"), search_key=SEARCH_KEY, deadline_ms=60_000)
    events = []
    for user_id in map(str, range(9)):
        search = Search(f"search-{user_id}", CLICK_TIME_MS, "lamp", user_id)
        events += [search, Interaction(search.id, "candle", "click", CLICK_TIME_MS)]
    with (
        open_api_client(settings, [Document("lamp", "Desk lamp"), Document("candle", "Candle")]) as api_client,
        serve_on_socket(api_client) as url,
        httpx.Client(trust_env=False, timeout=60) as httpx_client,
    ):
        api_client.services.events.store_events(events)
        yield {"base_url": url, "httpx_client": httpx_client}


@pytest.fixture(params=[cohere.Client, cohere.ClientV2], ids=["v1", "v2"])
def cohere_client(request, client_options):
    return request.param(SEARCH_KEY, **client_options)


def test_rerank_scores_unindexed_texts_by_meaning(cohere_client):
    response = cohere_client.rerank(model="rerank-v3.5", query="What is Norway's capital?", documents=TEXTS, top_n=2)
    best, second = response.results
    assert best.index == 1
    assert 0.9 < best.relevance_score <= 1
    assert 0 <= second.relevance_score < 0.1


def test_rerank_scores_indexed_texts_by_meaning_for_a_query_without_clicks(cohere_client):
    response = cohere_client.rerank(model="auto", query="lamp for a table", documents=["Candle", "Desk lamp"])
    assert response.results[0].index == 1


def test_rerank_scores_indexed_texts_by_their_clicks(cohere_client):
    response = cohere_client.rerank(model="auto", query="Lamp", documents=["Desk lamp", "Some other thing", "Candle"])
    assert [result.index for result in response.results] == [2, 0, 1]
    assert all(0 <= result.relevance_score <= 1 for result in response.results)


def test_rerank_accepts_and_returns_documents_as_objects(client_options):
    documents = [{"title": text, "id": str(index)} for index, text in enumerate(TEXTS)]
    response = cohere.Client(SEARCH_KEY, **client_options).rerank(
        query="fruit", documents=documents, rank_fields=["title"], return_documents=True
    )
    assert response.results[0].index == 0
    assert response.results[0].document.title == TEXTS[0]


def test_rerank_rejects_a_wrong_key(client_options):
    with pytest.raises(cohere.UnauthorizedError):
        cohere.ClientV2("wrong", **client_options).rerank(model="auto", query="x", documents=TEXTS)
