"""Live searches and events, with and without a working graph."""

from contextlib import contextmanager

import pytest

from tests.support.api_client import create_api_client, get_hit_ids
from trailrank.backend.services.connection import open_local_services
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.core.settings import Settings


@pytest.fixture(scope="module")
def api_client(tmp_path_factory):
    with open_local_services(Settings(data=tmp_path_factory.mktemp("data"), deadline_ms=60_000)) as services:
        services.ranking.start_models(watch=False, ranker="fast")
        services.catalog.add_documents(
            [Document("lamp", "Desk lamp"), Document("red", "Red desk lamp with a long arm"), Document("pan", "Pan")]
        )
        yield create_api_client(services)


@contextmanager
def simulate_graph_outage(api_client):
    def raise_unavailable(*args, **kwargs):
        raise UnavailableError("The graph is down.")

    with pytest.MonkeyPatch.context() as patch:
        for method_name in ("read_visitor_history", "read_context", "read_click_stats", "run_transaction"):
            patch.setattr(api_client.services.graph, method_name, raise_unavailable)
        yield


def test_repeated_event_is_counted_as_a_duplicate(api_client):
    response = api_client.search("pan", ranker="fast")
    assert api_client.click(response, "pan") == {"loaded": 1, "duplicates": 0}
    assert api_client.click(response, "pan") == {"loaded": 0, "duplicates": 1}


def test_search_succeeds_during_a_graph_outage(api_client):
    with simulate_graph_outage(api_client):
        response = api_client.search("desk lamp", ranker="fast")
    assert get_hit_ids(response) == ["lamp", "red"]
    assert response["degraded"] == ["graph"]


def test_event_is_rejected_during_a_graph_outage(api_client):
    event = {"type": "click", "search_id": "any", "doc_id": "red"}
    with simulate_graph_outage(api_client):
        assert api_client.post("/v1/events", json={"events": [event]}).status_code == 429


def test_search_whose_write_failed_is_stored_after_the_outage(api_client):
    stats_before = api_client.get_stats()
    with simulate_graph_outage(api_client):
        response = api_client.search("desk lamp", ranker="fast")
        event = {"type": "click", "search_id": response["search_id"], "doc_id": "red"}
        assert api_client.post("/v1/events", json={"events": [event]}).is_error

    assert api_client.click(response, "red")["loaded"] == 1
    stats_after = api_client.get_stats()
    assert stats_after["searches"] == stats_before["searches"] + 1
    assert stats_after["clicks"] == stats_before["clicks"] + 1
